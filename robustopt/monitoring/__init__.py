"""Watch a stream of measurements: its covariance as it drifts, its changes, and whether its sensors are honest."""

from robustopt.monitoring.noise import noise_checks
from robustopt.monitoring.probing import Probe
from robustopt.monitoring.spiked import SpikedStream
from robustopt.monitoring.streaming import StreamingPCA

__all__ = ["Probe", "SpikedStream", "StreamingPCA", "noise_checks"]
