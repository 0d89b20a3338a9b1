"""What oarlock refuses before it allocates anything. Each limit is far above real models; docs/safety.md lists them."""

LARGEST_PROGRAM = 2**29  # Bytes of a program's description, without its weights.
MOST_OPS = 2**20  # In a file, and in a graph that is built from it.
DEEPEST_BLOCKS = 48  # Paddle's and ONNX's branches and loops within one another.
DEEPEST_LOOPS = 8  # In Paddle and ONNX. A body is built a few times over, so the work grows as a power of the depth.
DEEPEST_CALLS = 100  # MindIR's calls, branches and loops within one another; or its tuples. ONNX's calls.
MOST_ITEMS = 2**16  # In one of MindIR's sequences, with those inside it; or in a sequence of ONNX.

HIGHEST_RANK = 32
MOST_ELEMENTS = 2**32  # In a tensor. Sizes of 0 count as 1, so that no stride can overflow.
LONGEST_REACH = 2**24  # Of a sliding window: its taps, and each stride, dilation and padding.
MOST_THREADS = 1024
