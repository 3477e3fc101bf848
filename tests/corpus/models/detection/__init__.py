"""A one-stage detector, as a package with relative imports."""

from .boxes import iou as iou
from .model import Detector as Detector
