"""The records of a model file. This is the format: a change here needs a new `VERSION`, and a conversion.

docs/model-format.md says what each field means, and how a prediction follows from them.
"""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

FORMAT, VERSION = "gpfuse model", 2

Count = Annotated[int, Meta(ge=0, le=2**53)]
Label = str | bool | int | float | None
Parameters = dict[str, float | None]
"""Values by name. None is the logarithm of a variance of zero."""


class Record(Struct, forbid_unknown_fields=True):
    pass


class Array(Record):
    """A stretch of the file's numbers, in C order."""

    start: Count
    shape: list[Count]


class Numbers:
    """The one array of numbers beside a document, as it is put together."""

    def __init__(self) -> None:
        self._parts: list[np.ndarray] = []
        self._size = 0

    def add(self, values: np.ndarray) -> Array:
        self._parts.append(values.ravel())
        self._size += values.size
        return Array(self._size - values.size, list(values.shape))

    def joined(self) -> np.ndarray:
        return np.concatenate(self._parts, dtype="<f8")


# Prior covariances.


class Feature(Record):
    map: str
    column: Count | None
    origin: float
    unit: float
    log_scale: str | None = None
    shape: str | None = None


class FeatureFactor(Record, tag="features"):
    profile: str
    features: list[Feature]
    log_shape: str | None = None


class CustomFactor(Record, tag="custom"):
    function: str
    log_keywords: dict[str, str]
    columns: list[Count]
    pairwise: bool


class ArmaFactor(Record, tag="arma"):
    autoregressive: list[str]
    moving_average: list[str]


class SigmoidFactor(Record, tag="sigmoid"):
    columns: list[Count]
    middles: list[float]
    spans: list[float]
    log_sharpness: str
    offset: str
    direction: list[str]


class PropagatedFactor(Record, tag="propagated"):
    pass


Factor = FeatureFactor | CustomFactor | ArmaFactor | SigmoidFactor | PropagatedFactor


class Term(Record):
    log_variances: list[str]
    factors: list[Factor]


class NoiseBasis(Record):
    weight: str
    function: Literal["constant", "indicator", "cosine"]
    column: Count = 0
    low: float = 0.0
    span: float = 1.0
    harmonic: Count = 1


class NoiseTerm(Record):
    known_variance: float
    basis: list[NoiseBasis]
    source: Count | None


class LinkPart(Record):
    name: str
    parent: Count | None
    log_variance: str


class Covariance(Record):
    terms: Annotated[list[Term], Meta(min_length=1)]
    correlated_noise: list[Term]
    independent_noise: list[NoiseTerm]
    link_parts: list[LinkPart]
    output_variance: float


class Coordinates(Record):
    features: Annotated[list[Feature], Meta(min_length=1)]
    parameters: Parameters
    distortion: float


# Posteriors.


class Exact(Record, tag="exact"):
    covariance: Count
    parameters: Parameters
    jitter: float
    variance_floor: float


class Vecchia(Record, tag="vecchia"):
    covariance: Count
    parameters: Parameters
    jitter: float
    variance_floor: float
    coordinates: Coordinates
    neighbours: Annotated[int, Meta(ge=1, le=2**53)]


class Inducing(Record, tag="inducing"):
    covariance: Count
    parameters: Parameters
    jitter: float
    method: Literal["vfe", "fitc"]
    points: Array
    precision: Array
    shift: Array


class Mixture(Record, tag="mixture"):
    members: Annotated[list["Posterior"], Meta(min_length=1)]
    weights: list[float]
    reduced_weights: list[float] | None


class LocalCalibration(Record):
    coordinates: Coordinates
    scores: Array
    bandwidth: float
    shrinkage: float
    tail: float


class Calibrated(Record, tag="calibrated"):
    inner: "Posterior"
    local: LocalCalibration | None
    scale: float = 1.0
    held_out: Array | None = None


class Transformed(Record, tag="transformed"):
    inner: "Posterior"
    origin: float | None
    top: float | None
    low: float | None
    high: float | None


class Grouped(Record, tag="grouped"):
    inner: "Posterior"
    group: Array
    first: Array
    y: Array
    known_variance: Array | None


class Difference(Record):
    column: Count
    step: float


class SlopeTerm(Record):
    parent: Count
    column: Count
    origin: float
    unit: Annotated[float, Meta(gt=0)]
    power: Annotated[int, Meta(ge=1, le=2)]
    weight: float


class Link(Record):
    parents: Annotated[list[Count], Meta(min_length=1)]
    rho_mean: list[float]
    rho_variance: list[float]
    differences: list[Difference]
    shares_residuals: bool
    derived: Array
    slope_terms: tuple[SlopeTerm, ...] = ()
    residual_reach: Annotated[float, Meta(ge=0)] = 0.0


class Level(Record):
    source: Count
    posterior: "Posterior"
    link: Link | None


class Recursive(Record, tag="recursive"):
    levels: Annotated[list[Level], Meta(min_length=1)]


class Offset(Record, tag="offset"):
    inner: "Posterior"
    offsets: list[float]


Posterior = Exact | Vecchia | Inducing | Mixture | Calibrated | Recursive | Offset | Transformed | Grouped

# Kernels and the other options, in the user's terms.

Values = int | float | list[int | float | None] | None
Columns = list[int | str] | int | str | None


class Fixed(Record, tag="fixed"):
    value: Values


class Bounded(Record, tag="bounded"):
    low: Values
    high: Values
    start: Values


class Prior(Record, tag="prior"):
    median: Values
    spread: Values
    spike: Values


OneSetting = int | float | Fixed | Bounded | Prior | None
Setting = OneSetting | list[OneSetting]


class BuiltInKernel(Record, tag="built_in"):
    name: str
    settings: dict[str, Setting]
    columns: Columns = None
    shared: bool = False
    warp: Columns = None


class CustomKernel(Record, tag="custom"):
    function: str
    variance: Setting
    settings: dict[str, Setting]
    columns: Columns
    pairwise: bool


class KernelSum(Record, tag="sum"):
    left: "Kernel"
    right: "Kernel"


class KernelProduct(Record, tag="product"):
    left: "Kernel"
    right: "Kernel"


Kernel = BuiltInKernel | CustomKernel | KernelSum | KernelProduct


class WhiteNoise(Record, tag="white"):
    std: Setting


class VaryingNoise(Record, tag="varying"):
    std: Setting
    columns: Columns


class StudentTNoise(Record, tag="student_t"):
    degrees_of_freedom: float | None


class ArmaNoise(Record, tag="arma"):
    p: Count
    q: Count


Noise = Literal["auto"] | int | float | WhiteNoise | VaryingNoise | StudentTNoise | ArmaNoise


class SourceNoise(Record):
    source: Label
    noise: Noise


class VecchiaSolver(Record, tag="vecchia"):
    neighbours: int
    block: int


class InducingSolver(Record, tag="inducing"):
    points: int
    method: str


class CoordinateDescent(Record):
    metric: str
    budget: int
    scan: int


class Options(Record):
    kernel: Literal["auto"] | Kernel
    noise: Noise | list[SourceNoise]
    solver: str | VecchiaSolver | InducingSolver
    random_state: int
    mean: str
    hyperparameters: str
    outliers: Literal["auto"] | bool
    optimizer: Literal["newton"] | CoordinateDescent
    target: Label
    structure: str
    order: list[Label] | None
    transform: str | None = "auto"
    output_range: tuple[int | float | None, int | float | None] | None = None


# The model.


class Input(Record):
    name: str
    column: Count
    low: float
    high: float
    categories: list[str]
    is_time: bool = False
    unit: str = ""


class Rows(Record):
    count: Count
    position: Array
    X: Array
    source: Array


class Ranked(Record):
    formula: str
    evidence: float | None


class Member(Record):
    formula: str
    is_logarithmic: bool
    weight: float


class Description(Record):
    kernel: Kernel | None
    mean: str
    noise: Noise
    is_sampled: bool
    arma: tuple[list[float], list[float]] | None
    rho: float | None
    ranking: list[Ranked]
    trace: Array | None
    solver: str
    members: tuple[Member, ...] = ()


class Output(Record):
    name: str
    unit: str
    rows: Array
    y: Array
    known_variance: Array | None
    step: Array | None
    outliers: list[Count]
    posterior: Posterior
    log_likelihood: float
    descriptions: list[Description]


class Clock(Record):
    start: float
    step: float


class Document(Record):
    format: str
    version: int
    inputs: Annotated[list[Input], Meta(min_length=1)]
    has_names: bool
    is_flat: bool
    sources: Annotated[list[Label], Meta(min_length=1)]
    source_name: str | None
    clock: Clock | None
    options: Options
    rows: Rows
    covariances: list[Covariance]
    outputs: Annotated[list[Output], Meta(min_length=1)]
