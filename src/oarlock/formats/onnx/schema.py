"""The parts of ONNX's messages that running a model needs."""

from __future__ import annotations

from oarlock.formats.outline import CUT_FIELDS, DATA
from oarlock.formats.protobuf import Schema

SCHEMA = Schema(
    "onnx_outline",
    Model="""1 ir_version int64, 2 producer_name string, 3 producer_version string, 4 domain string,
        5 model_version int64, 6 doc_string bytes, 7 graph Graph, 8 opset_import Opset*, 14 metadata_props Entry*,
        25 functions Function*""",
    Opset="1 domain string, 2 version int64",
    Entry="1 key bytes, 2 value bytes",
    Function="""1 name string, 4 input string*, 5 output string*, 7 node Node*, 9 opset_import Opset*,
        10 domain string, 11 attribute_proto Attribute*, 13 overload string""",
    Graph="""1 node Node*, 2 name string, 5 initializer Tensor*, 11 input ValueInfo*, 12 output ValueInfo*,
        15 sparse_initializer SparseTensor*""",
    Node="""1 input string*, 2 output string*, 3 name string, 4 op_type string, 5 attribute Attribute*,
        7 domain string, 8 overload string""",
    Attribute="""1 name string, 2 f float, 3 i int64, 4 s bytes, 5 t Tensor, 6 g Graph, 7 floats float*, 8 ints int64*,
        9 strings bytes*, 14 tp Type, 20 type int32, 21 ref_attr_name string, 22 sparse_tensor SparseTensor""",
    ValueInfo="1 name string, 2 type Type",
    Type="1 tensor_type TensorType, 4 sequence_type Holder, 5 map_type bytes, 9 optional_type Holder",
    Holder="1 elem_type Type",
    TensorType="1 elem_type int32, 2 shape Shape",
    Shape="1 dim Size*",
    Size="1 dim_value int64, 2 dim_param string",
    Tensor=f"""1 dims int64*, 2 data_type int32, 3 segment bytes, 4 float_data float*, 5 int32_data int32*,
        7 int64_data int64*, 8 name string, 9 raw_data bytes, 10 double_data double*, 11 uint64_data uint64*,
        13 external_data Entry*, 14 data_location int32, {CUT_FIELDS}""",
    SparseTensor="1 values Tensor, 2 indices Tensor, 3 dims int64*",
)

PATHS_TO_TENSORS = {
    "Model": {7: "Graph", 25: "Function"},
    "Function": {7: "Node"},
    "Graph": {1: "Node", 5: "Tensor"},
    "Node": {5: "Attribute"},
    "Attribute": {5: "Tensor", 6: "Graph"},
    "Tensor": {4: DATA, 9: DATA, 10: DATA},  # Packed floats and doubles are the same bytes as `raw_data`.
}

# For each `Attribute.type`, the field that holds the value.
ATTRIBUTE_FIELDS = {
    1: "f", 2: "i", 3: "s", 4: "t", 5: "g", 6: "floats", 7: "ints", 8: "strings", 11: "sparse_tensor", 13: "tp",
}  # fmt: skip
EXTERNAL = 1  # Of `Tensor.data_location`.
