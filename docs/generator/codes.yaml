# What each code means. `make docs` fails unless these are the codes that the source has.

- title: Intake
  about: These belong to reading the model and its options.
  codes:
    malformed-graph:
      kind: error
      meaning: A cycle, a tensor that nothing or two nodes produce, or a domain with no opset
    default-made-constant:
      kind: warning
      meaning: >-
        An input's [default value](checking.md#inputs-with-a-default-value) cannot be overridden

- title: Standard operators
  about: From putting an upload [into standard, valid ONNX](domains.md).
  codes:
    lowered-operator:
      kind: rewrite
      meaning: One of ONNX Runtime's own operators is written in standard ones
    not-lowered:
      kind: warning
      meaning: A form of such an operator that has no exact lowering, and why
    unzipped-map:
      kind: rewrite
      meaning: ZipMap's output is served as a tensor, with the classes as its `labels`
    map-input:
      kind: error
      meaning: An input is a map, which no request can carry
    mended-slip:
      kind: rewrite
      meaning: An invalid node that has [one reading](domains.md#slips) is made valid

- title: Shapes and types
  about: From the [inference rules](inference-rules.md). An error makes the model `invalid`.
  codes:
    shape-conflict:
      kind: error
      meaning: Ranks or sizes cannot agree, whatever the symbols are
    type-conflict:
      kind: error
      meaning: Tensors that must share a type do not
    type-not-allowed:
      kind: error
      meaning: >-
        ONNX does not define the operator on this type at this opset. INT8 and BF16 on TensorRT's
        unary operators are left to the [target](support.md)
    bad-arity:
      kind: error
      meaning: Too many or too few inputs or outputs, or a required input left empty
    bad-attribute:
      kind: error
      meaning: >-
        An attribute is missing, unknown, of the wrong kind or out of range. Also for inputs that
        stand for attributes, such as `axes`
    bad-tensor:
      kind: error
      meaning: A weight has no known type, or a negative size
    stale-declaration:
      kind: warning
      meaning: >-
        A `value_info` or a declared output differs from what was inferred. Declarations of node
        outputs are never believed
    operator-after-opset:
      kind: warning
      meaning: The operator is newer than the model's opset, as LayerNormalization is at opset 11
    rule-failed:
      kind: warning
      meaning: A rule met something that it did not foresee. The node's outputs are unknown
    no-rule:
      kind: note
      meaning: >-
        One for all operators with no rule: other domains, plugins, sequences and optionals

- title: Support
  about: >-
    From the [support check](support.md). Where NVIDIA's sources disagree, an error becomes a
    warning.
  codes:
    unsupported-op:
      kind: error
      meaning: >-
        The target lacks the operator. A foreign domain counts even under a standard name, which the
        parser would silently build as ONNX's
    unsupported-dtype:
      kind: error
      meaning: >-
        A type that the target or the operator lacks; UINT8 between nodes; an INT8 constant that is
        not dequantized; a sequence
    unsupported-attribute:
      kind: error
      meaning: Such as Resize's `antialias`, or a dilated pool
    unsupported-rank:
      kind: error
      meaning: Above 8, or outside the operator's range; If branches of different ranks
    unsupported-size:
      kind: error
      meaning: >-
        An axis beyond 2³¹ − 1 anywhere in the profile, or sizes that the operator cannot combine
    unsupported-value:
      kind: error
      meaning: >-
        Such as TopK's K beyond 3,840 anywhere in the profile, or a scale that is not positive
    unsupported-input:
      kind: error
      meaning: An optional input that must be left out, or given
    unsupported-output:
      kind: error
      meaning: An optional output that must be left out, or given
    unsupported-quantization:
      kind: error
      meaning: Anything but [symmetric Q/DQ](support.md#quantization)
    unsupported-shape-tensor:
      kind: error
      meaning: >-
        An input that holds a shape has a dynamic length, or on mainline more than 64 elements
    unsupported-opset:
      kind: error or warning
      meaning: >-
        Broadcasting from before opset 7. As a warning: the opset is outside the documented range.
        The parser builds it regardless
    needs-constant:
      kind: error
      meaning: >-
        An input must be known at build time, or be an initializer; or a shape depends on the values
        of an input that is not INT32 or INT64
    needs-static-shape:
      kind: error
      meaning: >-
        The operator needs a fixed size where the graph has a symbol; on RTX, If branches that
        differ in one axis and share a dynamic one
    no-kernel:
      kind: error
      meaning: Attention in a type or size that has no fused kernel
    unknown-rank:
      kind: error
      meaning: >-
        An input or output does not declare its rank. The parser would take an input with no shape
        for a scalar
    unknown-dtype:
      kind: error
      meaning: An input or output does not declare its datatype
    fp64-kept:
      kind: warning
      meaning: Nodes that compute on a request's data in FP64 run on ONNX Runtime, as TensorRT would round to FP32
    fp64-as-fp32:
      kind: warning
      meaning: TensorRT runs FP64 as FP32, which here touches only casts, constants and sizes
    ignored-attribute:
      kind: error or warning
      meaning: >-
        The parser would ignore or misread it, and the engine would give other results. Only a
        random seed is a warning
    unchecked-op:
      kind: warning
      meaning: A plugin or parser extension that the target has, with limits that the table lacks

- title: Profiles
  about: From the choice of [ranges](profiles.md).
  codes:
    profile-does-not-fit:
      kind: error
      meaning: >-
        The graph cannot run at `min`, `opt` or `max`. It names the first node at fault and, where
        one is found, the nearest valid size
    shape-tensor-without-values:
      kind: error
      meaning: >-
        A profile has no `values` for a shape tensor. It names the node whose shape they decide
    default-profile:
      kind: note
      meaning: The defaults that were taken, in the syntax of `dim`

- title: Repairs for TensorRT
  about: The [repairs](repairs.md#for-tensorrt) are tried in this order.
  codes:
    converted-opset:
      kind: rewrite
      meaning: >-
        An opset below 7 becomes 7. Broadcasting along a named axis gets an Unsqueeze
    folded-constant:
      kind: rewrite
      meaning: >-
        A node's result or input that is computed from constants or static shapes becomes a weight
    widened-uint8:
      kind: rewrite
      meaning: >-
        UINT8 between nodes is held in INT32. Casts still truncate, and Add, Sub and Mul still wrap
        around
    respelled:
      kind: rewrite
      meaning: >-
        An unread optional output is dropped; a vector for Softmax, LogSoftmax, Hardmax, ArgMax or
        ArgMin becomes one row; Slice gets its axes; Relu on integers becomes Max; one number
        that is added to a 1-D convolution is repeated for each channel; or one of the
        [other spellings](repairs.md#other-spellings) is used
    expanded-function:
      kind: rewrite
      meaning: >-
        An operator that ONNX defines by a function body, such as Attention or LayerNormalization,
        is replaced by that body
    inlined-subgraph:
      kind: rewrite
      meaning: >-
        An If whose condition is known becomes its branch, or a Loop's
        [trips are written out](repairs.md#branches-sequences-and-loops)
    dissolved-sequence:
      kind: rewrite
      meaning: A sequence of constant length is held as separate tensors
    masked-with-where:
      kind: rewrite
      meaning: NonZero and ScatterND, as [`x[mask] = value`](repairs.md#masked-assignment) is exported, become Where
    rewrote-quantization:
      kind: rewrite
      meaning: >-
        Asymmetric, unsigned or dynamic [quantization](repairs.md#quantization) is computed in FP32 with
        the same steps. QLinearConv and QLinearMatMul become Q/DQ

- title: Repairs for the CPU
  about: These [repairs](repairs.md) apply only where the installed ONNX Runtime needs them.
  codes:
    converted-opset:
      kind: rewrite
      meaning: >-
        The opset is lowered to the runtime's; or, down to 21, to before an operator's version that
        has no kernel; or it is raised to 7 for an older operator that has none
    expanded-function:
      kind: rewrite
      meaning: >-
        An operator that changed after the opset that the model is lowered to is replaced by its
        function body
    long-sum:
      kind: rewrite
      meaning: >-
        A normalization, a Softmax, a mean or a sum that the ranges let grow beyond 131,072 terms is
        computed in FP64 when it does, as the FP32 kernels then lose digits. For CumSum that is 16,384,
        from which on the input of an InstanceNormalization is also centered first
    converted-ir-version:
      kind: rewrite
      meaning: >-
        The IR version is lowered to the runtime's
    respelled:
      kind: rewrite
      meaning: >-
        A GRU, LSTM or RNN with `layout=1` gets `layout=0`, between transposes; a Pad gets an
        amount for every axis; a GRU or LSTM gets a guard against an empty input; or a Sigmoid
        that gives [scores](repairs.md#small-scores) is written with Exp
    cast-for-cpu:
      kind: rewrite
      meaning: >-
        A node with no kernel for its types computes in a wider type, between casts: BF16 and FP8 in
        FP32, BOOL and small integers in wider integers
    cast-for-cuda:
      kind: rewrite
      meaning: A node with no CUDA kernel for its types computes in a wider type
    guarded-index:
      kind: rewrite
      meaning: Indices get a [check](cuda.md#bad-indices), so that one out of range gets 400
    guarded-division:
      kind: rewrite
      meaning: >-
        An integer Div or Mod gets a [guard](server.md#faults), so that a division by 0 gets 400
    unsigned-factors:
      kind: rewrite
      meaning: >-
        INT8 values and their zero points are moved to UINT8, since some processors
        [saturate](repairs.md#int8-products) a product of the two types
    kept-unfused:
      kind: rewrite
      meaning: >-
        A node is [kept out of a fusion](repairs.md#optimizations) that would change its result
    exact-integers:
      kind: rewrite
      meaning: >-
        A node whose kernel [loses digits of large integers](repairs.md#large-integers) is written
        with operators that keep them

- title: Precision
  about: From a change of [precision](precision.md).
  codes:
    converted-precision:
      kind: rewrite
      meaning: How many nodes were converted
    kept-fp32:
      kind: rewrite
      meaning: A node that was not, with the reason and the range seen
    converted-opset:
      kind: rewrite
      meaning: The opset was raised for BF16
    generated-ranges:
      kind: note
      meaning: The ranges came from generated inputs
    unseen-ranges:
      kind: warning
      meaning: >-
        Nodes were converted that no trace reached, for a missing kernel or a model over the budget
    nothing-to-convert:
      kind: note
      meaning: The graph computes nothing in FP32, or is quantized already

- title: INT8
  about: From [`precision=int8`](int8.md).
  codes:
    quantized:
      kind: rewrite
      meaning: The layers in INT8, the rows that calibrated them, and the agreement on other rows
    kept-fp16:
      kind: rewrite
      meaning: A layer that is left in floats, with its cost or the reason. On `cpu` that is FP32
    few-samples:
      kind: warning
      meaning: The samples have fewer than 32 different rows
    odd-sample:
      kind: warning
      meaning: A row is thirty times as loud as most
    nothing-quantized:
      kind: warning
      meaning: No layer computes in INT8
    served-graph:
      kind: note
      meaning: Whether the quantized or the float graph serves on a CPU, and why

- title: Adapters
  about: From a [tokenizer or a preprocessor](adapters.md).
  codes:
    adapter:
      kind: note
      meaning: What the version takes and gives in place of the graph's tensors
    small-vocabulary:
      kind: warning
      meaning: The tokenizer has far fewer tokens than the model, so it may be another model's

- title: DLA
  about: From the [placement](dla.md) of nodes.
  codes:
    not-on-dla:
      kind: error
      meaning: Under `dla-only`, this node needs the GPU
    dla-too-many-subgraphs:
      kind: error
      meaning: Under `dla-only`, the model has more than 16 unconnected parts
    no-dla:
      kind: error or warning
      meaning: The target has no DLA
    dla-unused:
      kind: warning
      meaning: >-
        `dla-prefer` put no node on the DLA
    dla-fp16:
      kind: warning
      meaning: Convolutions, or all DLA layers, run in FP16
    dla-unaligned-scales:
      kind: warning
      meaning: An Add, a Concat or a pool between INT8 layers runs in FP16, as its scales differ
    dla-aligned-scales:
      kind: rewrite
      meaning: Scales of uploaded Q/DQ nodes were widened to keep such layers in INT8
    dla-uncertain:
      kind: warning
      meaning: >-
        NVIDIA's sources disagree or are silent: Min, Pow, Atan, ReduceMax, Q/DQ nodes and casts
        beside them, a ConvTranspose whose stride is not its kernel
    dla-convolution-buffer:
      kind: warning
      meaning: >-
        By the formula in NVIDIA's older guides, a Conv needs more than the 16 banks of the buffer
    dla-approximate:
      kind: warning
      meaning: The DLA approximates this Softmax
    dla-memory:
      kind: warning
      meaning: A subgraph's tensors add up to 1 GiB, or its weights to 512 MiB
    dla-dynamic-ranges:
      kind: note
      meaning: Q/DQ nodes became dynamic ranges
    dla-boundary-reformats:
      kind: note
      meaning: Under `dla-only`, the GPU reformats inputs and outputs
    dla-implies-fp16:
      kind: warning
      meaning: A DLA policy converted an FP32 model

- title: Repairs for the DLA
  about: These [repairs](dla.md#repairs) keep the numbers.
  codes:
    dla-average-pool:
      kind: rewrite
      meaning: >-
        GlobalAveragePool, or ReduceMean over H and W, becomes AveragePool, chained above a window
        of 8, and a depthwise Conv for a prime factor up to 31
    dla-convolution:
      kind: rewrite
      meaning: Gemm or MatMul after a flatten becomes Conv
    dla-moved-flatten:
      kind: rewrite
      meaning: >-
        That Flatten, Reshape or Squeeze moves behind the layers that read it: to the graph's edge,
        or away where a Reshape undoes it
    dla-arithmetic:
      kind: rewrite
      meaning: Neg, HardSigmoid or HardSwish becomes Mul, Add and Clip
    dla-merged-pad:
      kind: rewrite
      meaning: Zero Pad before a Conv becomes the Conv's own padding
    dla-resize-scales:
      kind: rewrite
      meaning: Resize to sizes that are whole multiples becomes Resize by scales
    dla-removed:
      kind: rewrite
      meaning: An Identity or a Dropout is removed

- title: The real build
  about: What [TensorRT itself](gpu.md) adds to the report.
  codes:
    parser-refused:
      kind: error
      meaning: The parser refuses a node or an input
    parser-misread:
      kind: error
      meaning: The parser gives a node's output another shape or datatype than ONNX defines
    builder-refused:
      kind: error
      meaning: The builder failed. The finding is on the node that its log names, if it names one
    profile-refused:
      kind: error
      meaning: A variable input has no range, a shape tensor has no values, or a range is impossible
    no-dla:
      kind: error or warning
      meaning: >-
        The machine has no DLA core. `dla-only` is refused, and `dla-prefer` uses the GPU alone
    dla-fallback:
      kind: error or warning
      meaning: TensorRT moved a node from the DLA to the GPU. An error under `dla-only`
    dla-unconfirmed:
      kind: error or warning
      meaning: >-
        The placement could not be read back, and stays a prediction. An error under `dla-only`
    builder-crashed:
      kind: error
      meaning: The build crashed
    ranges-are-limits:
      kind: warning
      meaning: ONNX Runtime cannot run the model, so a request beyond a default range gets 400
    build-limit:
      kind: error
      meaning: The build ran into `--build-timeout` or `--build-memory`; see [settings](settings.md)
