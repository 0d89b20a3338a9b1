"""The layouts that the engine and generated code agree on. All are arrays of 64-bit words.

A kernel is `f(arguments, bases, scratch, task)`. A pointer among its `arguments` is a relocation: the index of a word
of `bases`, and an offset to add to that word. So each run brings its own arena, inputs and outputs, and the arguments
never change.
"""

ADDRESS_BITS = 48  # A relocation has its index above these bits, and a worker's post has its seat there.

# `bases`: zero, for absolute addresses; the arena; a fault; a loop's finished turns; then the inputs and the outputs.
# A kernel that meets a bad index sets FAULT to the address of its arguments. Any value but 0 ends the run.
ABSOLUTE, ARENA, FAULT, FAULT_INDEX, FAULT_SIZE, TURNS, FIRST_ARRAY = range(7)
STOPPED = 1  # In FAULT: the run was cancelled, or its loop has ended.

# The arguments of the kernel that ends a turn. A move is the number of a base, and of the one that it is set to.
FIRST_OUTPUT, OUTPUTS, CONDITION, MOVES, FIRST_MOVE = range(5)

# A launch: a kernel, its arguments and the number of its tasks.
KERNEL, ARGUMENTS, TASKS, LAUNCH_WORDS = range(4)

# A team: the threads that work on one run. What different threads write is on different pairs of cache lines.
SPACING = 16
SIZE = 0  # How many threads it has now. The pool changes this at any time.
DEALT = 1  # How many it had when the tasks of the current launch were dealt.
YIELD = 2  # The system's function that gives up a core.
RUNNING, BASES, SCRATCH, SCRATCH_STRIDE = range(3, 7)
LAUNCH, FINISHED, SEATS = SPACING, 2 * SPACING, 3 * SPACING

# A seat: one for each thread that a team may have, SPACING words apart. Seat 0 is the caller's.
RANGE = 0  # The tasks dealt to it, as `end << 32 | next`.
TAKEN = 1  # Whether a worker is using its scratch memory.
