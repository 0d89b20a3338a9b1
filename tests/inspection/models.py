"""Models to look at."""

import numpy as np

from tests.importers.mindir_files import Model
from tests.importers.paddle_programs import inference, op, variable


def chain(*steps, shape=(2, 8)):
    """A ProgramDesc from x to y. Each step is an op's type, the variable that it writes, and those that it reads."""
    names = dict.fromkeys(["x", *(result for _, result, *_ in steps)])
    ops = [op(type_, dict(zip("XY", reads)), {"Out": result}) for type_, result, *reads in steps]
    return inference([variable(name, shape) for name in names], ops)


def branching_mindir(path):
    """relu(x * w), then its negative or its exponential."""
    model = Model(x=("float32", [3]), flag=("bool", []))
    then, otherwise = model.function("then", "a"), model.function("otherwise", "a")
    then.returns(then.Neg(*then.inputs))
    otherwise.returns(otherwise.Exp(*otherwise.inputs))
    main, (x, flag) = model.main, model.main.inputs
    y = main.ReLU(main.Mul(x, model.weight("w", np.float32([1, -2, 3]))))
    model.returns(main.switch(flag, (then, y), (otherwise, y)))
    return model.save(path)
