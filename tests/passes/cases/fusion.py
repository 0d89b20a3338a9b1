from oarlock.ir import activations
from oarlock.ir.ops.fused import core_of
from oarlock.ir.ops.linear import MatMul
from oarlock.passes.fusion import fuse, pipe
from tests.passes.harness import N, case, floats


def is_product(node):
    return isinstance(core_of(node.op), MatMul)


DEVICE = {"can_chain": lambda node: node.op.name != "erf", "takes_epilogue": is_product}


@case(fuse, (N, 3), **DEVICE)
def bias_and_activation_end_a_product(g, x):
    """
    input %0: f32[n0,3]
    const c0: f32[3,4]
    %1: f32[n0,4] = matmul(%0, c0)
    const c1: f32[1,4] = [1.0,2.0,3.0,4.0]
    %2: f32[n0,4] = add(%1, c1)
    %3: f32[n0,4] = sigmoid(%2)
    %4: f32[n0,4] = mul(%2, %3)
    return %4
    ->
    input %0: f32[n0,3]
    const c0: f32[3,4]
    const c1: f32[1,4] = [1.0,2.0,3.0,4.0]
    %1: f32[n0,4] = fused {
      t0 = matmul(%0, c0)
      t1 = add(t0, c1)
      t2 = sigmoid(t1)
      t3 = mul(t1, t2)
    }
    return %1
    """
    return activations.silu(g, g.add(g.matmul(x, floats(g, 3, 4)), floats(g, 4)))


@case(fuse, (N, 3), **DEVICE)
def a_value_with_another_reader_stays_whole(g, x):
    """
    input %0: f32[n0,3]
    const c0: f32[3,4]
    %1: f32[n0,4] = matmul(%0, c0)
    %2: f32[n0,4] = mul(%1, 2.0)
    %3: f32[n0,4] = max(%2, 0.0)
    return %3, %1
    ->
    input %0: f32[n0,3]
    const c0: f32[3,4]
    %1: f32[n0,4] = matmul(%0, c0)
    %2: f32[n0,4] = chain {
      t0 = mul(%1, 2.0)
      t1 = max(t0, 0.0)
    }
    return %2, %1
    """
    y = g.matmul(x, floats(g, 3, 4))
    return activations.relu(g, g.mul(y, 2)), y


@case(fuse, (N, 3), (1, 3), **DEVICE)
def work_on_a_repeated_operand_is_done_once(g, x, row):
    """
    input %0: f32[n0,3]
    input %1: f32[1,3]
    %2: f32[1,3] = exp(%1)
    %3: f32[n0,3] = add(%0, %2)
    return %3
    ->
    input %0: f32[n0,3]
    input %1: f32[1,3]
    %2: f32[1,3] = chain {
      t0 = exp(%1)
    }
    %3: f32[n0,3] = chain {
      t0 = add(%0, %2)
    }
    return %3
    """
    return g.add(x, g.elementwise("exp", row))


@case(fuse, (N,), **DEVICE)
def an_op_that_the_device_lacks_cuts_the_chain(g, x):
    """
    input %0: f32[n0]
    %1: f32[n0] = mul(%0, 0.70710677)
    %2: f32[n0] = erf(%1)
    %3: f32[n0] = mul(%2, 0.5)
    %4: f32[n0] = add(%3, 0.5)
    %5: f32[n0] = mul(%0, %4)
    return %5
    ->
    input %0: f32[n0]
    %1: f32[n0] = chain {
      t0 = mul(%0, 0.70710677)
    }
    %2: f32[n0] = erf(%1)
    %3: f32[n0] = chain {
      t0 = mul(%2, 0.5)
      t1 = add(t0, 0.5)
      t2 = mul(%0, t1)
    }
    return %3
    """
    return activations.gelu(g, x)


@case(pipe, (N, 3), can_pipe=lambda first, second: is_product(first) and is_product(second))
def two_products(g, x):
    """
    input %0: f32[n0,3]
    const c0: f32[3,4]
    %1: f32[n0,4] = matmul(%0, c0)
    const c1: f32[4,5]
    %2: f32[n0,5] = matmul(%1, c1)
    return %2
    ->
    input %0: f32[n0,3]
    const c0: f32[3,4]
    const c1: f32[4,5]
    %1: f32[n0,5] = piped {
      t0 = matmul(%0, c0)
      t1 = matmul(t0, c1)
    }
    return %1
    """
    return g.matmul(g.matmul(x, floats(g, 3, 4)), floats(g, 4, 5))


@case(pipe, (N, 3), can_pipe=lambda first, second: True)
def the_value_between_is_a_result_too(g, x):
    """
    input %0: f32[n0,3]
    const c0: f32[3,4]
    %1: f32[n0,4] = matmul(%0, c0)
    const c1: f32[4,5]
    %2: f32[n0,5] = matmul(%1, c1)
    return %2, %1
    """
    y = g.matmul(x, floats(g, 3, 4))
    return g.matmul(y, floats(g, 4, 5)), y
