import numpy as np

from oarlock.ir.ops.indexing import ScatterND
from oarlock.ir.types import FLOAT32
from oarlock.passes import sparse_rows, stored_order
from tests.passes.harness import case

ROWS = np.array([[5], [-1], [5], [1999]])


@case(sparse_rows.sum_listed_rows, ROWS, (4, 3))
def the_norm_of_an_embeddings_gradient(g, indices, rows):
    """
    input %0: i64[4,1]
    input %1: f32[4,3]
    const c0: f32[1,1] = [0.0]
    %2: f32[2000,3] = broadcast(c0) shape=[2000,3]
    %3: f32[2000,3] = scatter_nd(%2, %0, %1) combine=add
    %4: f32[2000,3] = mul(%3, %3)
    %5: f32[1,1] = reduce(%4) kind=sum axes=[0,1]
    return %5
    ->
    input %0: i64[4,1]
    input %1: f32[4,3]
    %2: i64[4] = reshape(%0) shape=[4]
    %3: bool[4] = lt(%2, 0)
    %4: i64[4] = add(%2, 2000)
    %5: i64[4] = where(%3, %4, %2)
    %6: i64[4] = first_equal(%5)
    const c0: i64[4] = [0,1,2,3]
    %7: bool[4] = eq(%6, c0)
    %8: bool[4,1] = reshape(%7) shape=[4,1]
    %9: i64[4,1] = reshape(%6) shape=[4,1]
    const c1: f32[4,3]
    %10: f32[4,3] = scatter_nd(c1, %9, %1) combine=add
    %11: f32[4,3] = gather(%10, %6) axis=0
    %12: f32[4,3] = mul(%11, %11)
    %13: f32[4,3] = where(%8, %12, 0.0)
    %14: f32[1,1] = reduce(%13) kind=sum axes=[0,1]
    return %14
    """
    gradient = g.apply(ScatterND("add"), g.full((2000, 3), 0, FLOAT32), indices, rows)
    return g.reduce("sum", g.mul(gradient, gradient), [0, 1], keep=True)


@case(sparse_rows.sum_listed_rows, ROWS, (4, 3))
def other_rows_that_are_not_zeros(g, indices, rows):
    """
    input %0: i64[4,1]
    input %1: f32[4,3]
    const c0: f32[1,1] = [0.0]
    %2: f32[2000,3] = broadcast(c0) shape=[2000,3]
    %3: f32[2000,3] = scatter_nd(%2, %0, %1) combine=add
    %4: f32[2000,3] = add(%3, 1.0)
    %5: f32[1,1] = reduce(%4) kind=sum axes=[0,1]
    return %5
    """
    gradient = g.apply(ScatterND("add"), g.full((2000, 3), 0, FLOAT32), indices, rows)
    return g.reduce("sum", g.add(gradient, 1), [0, 1], keep=True)


@case(stored_order.reorder_edges, (3, 3), parameters={"": (1, 0)}, results=[(1, 0)])
def a_variable_that_is_kept_transposed(g, w):
    """
    input %0: f32[3,3]
    %1: f32[3,3] = mul(%0, 0.5)
    return %1
    ->
    input %0: f32[3,3]
    %1: f32[3,3] = transpose(%0) perm=[1,0]
    %2: f32[3,3] = mul(%1, 0.5)
    %3: f32[3,3] = transpose(%2) perm=[1,0]
    return %3
    """
    return g.mul(w, 0.5)
