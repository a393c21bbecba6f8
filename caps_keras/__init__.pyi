from . import datasets as datasets
from . import layers as layers
from . import losses as losses
from . import ops as ops
from .errors import InputError as InputError
from .inference.model_files import open_model as open_model
from .losses import MarginLoss as MarginLoss
from .losses import SpreadLoss as SpreadLoss
from .models import CapsuleNetwork as CapsuleNetwork
from .models import create_model as create_model
from .models import list_models as list_models
from .training.engine.callbacks import HardTraining as HardTraining
from .training.engine.muon import ConvolutionMuon as ConvolutionMuon
from .workflows.catalogue import describe_models as describe_models
from .workflows.comparison.runs import compare as compare
from .workflows.evaluation import evaluate as evaluate
from .workflows.explanation import explain as explain
from .workflows.export import export as export
from .workflows.inspection import inspect as inspect
from .workflows.prediction import predict as predict
from .workflows.training import train as train
from .workflows.visualization import look_inside as look_inside

__version__: str
