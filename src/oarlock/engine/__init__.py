"""Runs machine code that a back end has made. It knows neither the IR nor LLVM.

Its four parts differ in how long they live and in who shares them:

    weights      each packed weight, once, for every plan and executor that uses it
    executable   the launches for one set of shapes; never changes, so any number of runs can share it
    contexts     the working memory of one run, borrowed from a pool
    threads      the process's cores, dealt among the runs in flight

A caller such as a server may put its runs under a `budget`, to limit their memory and to stop them.
"""
