"""Writes MindIR files by hand, for what MindSpore cannot be made to export: old releases, damage and odd graphs."""

import itertools

import numpy as np

from oarlock.formats.mindir.schema import SCHEMA, Kind

_DATA_TYPES = {"float32": 1, "int32": 6, "int64": 7, "bool": 9, "float16": 10}
_INTEGER = 7


def tensor(array, **fields):
    array = np.asarray(array)
    return {"dims": array.shape, "data_type": _DATA_TYPES[array.dtype.name], "raw_data": array.tobytes(), **fields}


def described(dtype, shape):
    return {"dims": shape, "data_type": _DATA_TYPES[np.dtype(dtype).name]}


def encoded(value):
    """In the style of release 1.10 and later. A dict is taken as encoded already."""
    match value:
        case dict():
            return value
        case None:
            return {"type": Kind.NONE}
        case bool() | int():
            return {"type": Kind.BOOL if isinstance(value, bool) else _INTEGER, "ints": [int(value)]}
        case np.ndarray() | np.generic():
            return {"type": Kind.TENSORS, "tensors": [tensor(value)]}
        case float():
            return {"type": Kind.FLOAT, "floats": [value]}
        case str():
            return {"type": Kind.STRING, "strings": [value.encode()]}
    return {"type": Kind.TUPLE, "values": [encoded(item) for item in value]}


class Name(str):
    """A value of a graph, as opposed to a constant string."""


class Graph:
    """`graph.Add(x, 1)` appends a node and gives its name. Arguments that are not names become constants."""

    def __init__(self, model, name, inputs):
        self.model, self.name = model, Name(name)
        self.message = SCHEMA.new("Graph", name=name)
        self.inputs = [Name(f"{name}:{local}") for local in inputs]
        for full in self.inputs:
            self.message.input.add(name=full)

    def __getattr__(self, operator):
        def append(*inputs, **attributes):
            primitive = f"{operator}:{next(self.model.counter)}"
            listed = [{"name": name, **encoded(value)} for name, value in attributes.items()]
            self.model.message.primitives.add(name=primitive, op_type=operator, attribute=listed)
            return self.call(primitive, *inputs)

        return append

    def call(self, callee, *inputs):
        names = [item if isinstance(item, Name) else self.constant(item) for item in inputs]
        output = Name(f"{self.name}:node:{next(self.model.counter)}")
        self.message.node.add(input=names, output=[output], op_type=f"REF::{callee}")
        return output

    def constant(self, value):
        output = Name(f"constant_{next(self.model.counter)}")
        self.message.node.add(output=[output], op_type="Constant", attribute=[{"name": "value", **encoded(value)}])
        return output

    def switch(self, condition, then, otherwise):
        """Each side is a graph followed by its arguments."""
        return self.call(self.Switch(condition, *(self.Partial(f.name, *rest) for f, *rest in (then, otherwise))))

    def returns(self, name):
        self.message.output.add(name=name)


class Model:
    def __init__(self, **inputs):
        """Each input is a dtype and a shape."""
        self.counter = itertools.count()
        self.message = SCHEMA.new("Model", ir_version="1.1", producer_name="MindSpore", model_version="2.10.0")
        self.main, self.functions = Graph(self, "main", inputs), []
        for info, type_ in zip(self.main.message.input, inputs.values()):
            info.tensor.add(**described(*type_))

    def function(self, name, inputs=""):
        self.functions.append(Graph(self, name, inputs.split()))
        return self.functions[-1]

    def weight(self, name, array, **fields):
        self.main.message.parameter.add(**tensor(array, name=f"main:{name}", ref_key=name) | fields)
        return Name(f"main:{name}")

    def returns(self, *results):
        """The results are recorded as float32 of any shape."""
        self.main.returns(self.main.MakeTuple(*results))
        types = [{"type": Kind.TENSORS, "tensors": [described("float32", [-2])]}] * len(results)
        self.main.message.node[-1].attribute.add(name="shape", type=Kind.TUPLE, values=types)

    def save(self, path):
        message = SCHEMA.new("Model", graph=self.main.message, functions=[f.message for f in self.functions])
        message.MergeFrom(self.message)
        path.write_bytes(message.SerializeToString())
        return path


def scaling_model(weights, **fields):
    """x * w"""
    model = Model(x=("float32", weights.shape))
    model.returns(model.main.Mul(*model.main.inputs, model.weight("w", weights, **fields)))
    return model
