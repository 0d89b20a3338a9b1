"""The parts of MindIR's messages that running a model needs."""

from __future__ import annotations

from enum import IntEnum

from oarlock.formats.outline import CUT_FIELDS, DATA
from oarlock.formats.protobuf import Schema

SCHEMA = Schema(
    "mindir",
    Model="""1 ir_version string, 2 producer_name string, 5 model_version string, 7 graph Graph, 8 functions Graph*,
        10 little_endian bool, 12 primitives Primitive*, 13 mind_ir_version int64""",
    Graph="""1 node Node*, 2 name string, 3 parameter Tensor*, 5 input ValueInfo*, 6 output ValueInfo*,
        10 map_parameter MapParameter*""",
    Node="1 input string*, 2 output string*, 4 op_type string, 5 attribute Attribute*, 7 domain string",
    Primitive="1 name string, 2 op_type string, 3 attribute Attribute*",
    ValueInfo="1 name string, 2 tensor Tensor*, 5 attr_info Attribute",
    MapParameter="1 name string",
    Tensor=f"""1 dims int64*, 2 data_type int32, 7 name string, 9 raw_data bytes, 12 external_data ExternalData,
        13 ref_key string, 16 compression_type int32, 17 quant_params bytes*, {CUT_FIELDS}""",
    ExternalData="1 location string, 2 offset int64, 3 length int64",
    Attribute="""1 name string, 2 f float, 3 i int64, 4 d double, 5 s bytes, 6 t Tensor, 8 floats float*,
        9 doubles double*, 10 ints int64*, 11 strings bytes*, 12 tensors Tensor*, 15 ref_attr_name string,
        16 type int32, 17 values Attribute*""",
)

PATHS_TO_TENSORS = {
    "Model": {7: "Graph", 8: "Graph"},
    "Graph": {1: "Node", 3: "Tensor"},
    "Node": {5: "Attribute"},
    "Attribute": {6: "Tensor", 12: "Tensor", 17: "Attribute"},
    "Tensor": {9: DATA},
}


class Kind(IntEnum):
    """`Attribute.type`. The other numbers up to 13 are integers of various widths."""

    FLOAT = 1
    STRING = 8
    BOOL = 9
    FLOAT16 = 10
    DOUBLE = 11
    UINT64 = 13
    TENSORS = 19
    TUPLE = 20
    LIST = 21
    UMONAD = 23
    IOMONAD = 24
    NONE = 25
    SCALAR = 39
