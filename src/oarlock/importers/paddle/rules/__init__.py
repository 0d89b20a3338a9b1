"""The rules, by family. Importing a module registers its rules."""

from oarlock.importers.paddle.rules import activations as activations
from oarlock.importers.paddle.rules import boxes as boxes
from oarlock.importers.paddle.rules import control as control
from oarlock.importers.paddle.rules import convolution as convolution
from oarlock.importers.paddle.rules import creation as creation
from oarlock.importers.paddle.rules import detection as detection
from oarlock.importers.paddle.rules import einsum as einsum
from oarlock.importers.paddle.rules import elementwise as elementwise
from oarlock.importers.paddle.rules import embedding as embedding
from oarlock.importers.paddle.rules import images as images
from oarlock.importers.paddle.rules import indexing as indexing
from oarlock.importers.paddle.rules import normalization as normalization
from oarlock.importers.paddle.rules import pooling as pooling
from oarlock.importers.paddle.rules import products as products
from oarlock.importers.paddle.rules import random as random
from oarlock.importers.paddle.rules import recurrent as recurrent
from oarlock.importers.paddle.rules import reductions as reductions
from oarlock.importers.paddle.rules import resizing as resizing
from oarlock.importers.paddle.rules import sampling as sampling
from oarlock.importers.paddle.rules import shaping as shaping
from oarlock.importers.paddle.rules import slicing as slicing
from oarlock.importers.paddle.rules import sorting as sorting
from oarlock.importers.paddle.rules import training as training
from oarlock.importers.paddle.rules import triangles as triangles
from oarlock.importers.paddle.rules import unary as unary
