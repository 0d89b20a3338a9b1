"""The API of `paddle.inference`, on oarlock."""

from oarlock.compat.inference.config import Config, PrecisionType
from oarlock.compat.inference.predictor import Predictor, PredictorPool, create_predictor
from oarlock.compat.inference.tensors import DataType, Tensor

__all__ = ["Config", "DataType", "PrecisionType", "Predictor", "PredictorPool", "Tensor", "create_predictor"]
