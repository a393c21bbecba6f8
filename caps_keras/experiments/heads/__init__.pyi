from . import capsules_vs_softmax as capsules_vs_softmax
from . import routing_comparison as routing_comparison
