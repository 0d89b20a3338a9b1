"""The rules that training needs: losses, gradients and optimizers."""

from oarlock.importers.paddle.rules.training import activation_gradients as activation_gradients
from oarlock.importers.paddle.rules.training import cross_entropy as cross_entropy
from oarlock.importers.paddle.rules.training import ctc as ctc
from oarlock.importers.paddle.rules.training import derived_gradients as derived_gradients
from oarlock.importers.paddle.rules.training import layer_gradients as layer_gradients
from oarlock.importers.paddle.rules.training import losses as losses
from oarlock.importers.paddle.rules.training import optimizers as optimizers
from oarlock.importers.paddle.rules.training import tensor_gradients as tensor_gradients
