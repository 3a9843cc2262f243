"""Counts the bytes that llama.cpp allocates for a model, on a GPU and in main memory."""

from shunter_engines.llamacpp.options import KvType, Options
from shunter_engines.llamacpp.placement.shape import Layer, Shape
from shunter_engines.llamacpp.placement.sizes import Sizes, head_sizes

_BITS_PER_VALUE: dict[KvType, float] = {
    "f32": 32, "f16": 16, "q8_0": 8.5, "q5_1": 6, "q5_0": 5.5, "q4_1": 5, "q4_0": 4.5
}  # fmt: skip
_FLOAT = 4
_CELL_PADDING = 256
_CHECKPOINTS_PER_SLOT = 3  # as `PrefixCache` keeps them
# Rows of the model's width that each token holds, as measured on llama.cpp's graphs.
_HIDDEN_STATES, _INPUT_STATES = 4.5, 4


class Estimate:
    """Holds the memory of a model's parts at one set of sizes, and adds them up for a device."""

    def __init__(self, shape: Shape, sizes: Sizes, options: Options) -> None:
        if shape.is_assistant:
            sizes = head_sizes(sizes, assistant=True)
        self._shape, self._sizes = shape, sizes
        self._flash = options.flash_attention is not False
        self._bits = _BITS_PER_VALUE[options.kv_type]
        self._widest_values = max(layer.values for layer in shape.layers)
        # As in `Context`: the KV cache holds at least a batch, which a window limits.
        batch = sizes.ubatch if any(layer.slides for layer in shape.layers) else sizes.batch
        self._cells = _padded(max(sizes.cells, batch), _CELL_PADDING)
        windows = shape.window * sizes.sequences + sizes.ubatch
        self._window_cells = _padded(min(self._cells, windows), _CELL_PADDING)
        self._tokens = _padded(sizes.ubatch, sizes.sequences)
        self._layer_bytes = [layer.weights + self._cache(layer) for layer in shape.layers]
        self._masks = self._mask_bytes()
        self._largest_state = max(layer.state for layer in shape.layers)
        self._head = None
        """The head's own context. Its weights and KV cache are counted with their layer."""
        if shape.has_head:
            alone = shape._replace(layers=shape.layers[-2:], has_head=False)
            self._head = Estimate(alone, head_sizes(sizes, assistant=False), options)

    def on_gpu(self, layers: range, cpu_experts: int, *, borrows: bool) -> int:
        """Count a GPU that holds these layers.

        One that `borrows` prefills for the CPU's weights too, and copies a tensor at a time.
        """
        if not layers:
            return 0
        shape = self._shape
        has_output = layers.stop == len(shape.layers)
        head = self._head if has_output else None
        return (
            sum(self._layer_bytes[layers.start : layers.stop])
            + sum(x.experts for x in shape.layers[max(layers.start, cpu_experts) : layers.stop])
            + (shape.tied_weights if has_output else 0)
            + self._gpu_buffers(has_output=has_output, borrows=borrows)
            + (head._gpu_buffers(has_output=True, borrows=borrows) if head else 0)
        )

    def on_cpu(self, layers: int, cpu_experts: int) -> int:
        """Count main memory, which holds the first `layers`, the embeddings and the logits."""
        shape = self._shape
        total = (
            shape.input_weights
            + sum(self._layer_bytes[:layers])
            + sum(layer.experts for layer in shape.layers[: max(layers, cpu_experts)])
            + self._cpu_buffers(layers, cpu_experts)
        )
        if self._head:
            before = len(shape.layers) - 2
            total += self._head._cpu_buffers(max(0, layers - before), max(0, cpu_experts - before))
        return total

    @property
    def hidden_states(self) -> int:
        """Count a batch's hidden states on their way to a head: llama.cpp's, and our copy."""
        return 2 * self._sizes.batch * self._shape.width * _FLOAT if self._head else 0

    @property
    def checkpoints(self) -> int:
        """Count the copies of windows and recurrent states that the prefix cache may save."""
        window = min(self._shape.window, self._sizes.context)
        one = sum(
            layer.state + (self._kv(layer, window) if layer.slides else 0)
            for layer in self._shape.layers
        )
        return one * _CHECKPOINTS_PER_SLOT * (self._sizes.slots or 0)

    def _gpu_buffers(self, *, has_output: bool, borrows: bool) -> int:
        borrowed = max(layer.largest_tensor for layer in self._shape.layers) if borrows else 0
        return borrowed + self._compute(has_output=has_output)

    def _cpu_buffers(self, layers: int, cpu_experts: int) -> int:
        shape, sizes = self._shape, self._sizes
        if layers:
            compute = self._compute(has_output=layers == len(shape.layers))
        else:
            per_token = _INPUT_STATES * shape.width + (shape.activations if cpu_experts else 0)
            compute = self._masks + self._tokens * per_token * _FLOAT
        return compute + (sizes.sequences * shape.vocabulary * _FLOAT if sizes.logits else 0)

    def _cache(self, layer: Layer) -> int:
        cells = self._window_cells if layer.slides else self._cells
        return self._kv(layer, cells) + layer.state * self._sizes.sequences

    def _kv(self, layer: Layer, cells: int) -> int:
        # Without flash attention the values are stored transposed, at one width for all layers.
        values = layer.values if self._flash or not layer.values else self._widest_values
        return int((layer.keys + values) * cells * self._bits / 8)

    def _mask_bytes(self) -> int:
        """Each KV cache has a mask of cells by tokens, and lists each sequence's cells."""
        shape = self._shape
        if not (shape.is_assistant or any(layer.keys for layer in shape.layers)):
            is_encoder = self._sizes.slots is None
            return self._tokens**2 * _FLOAT if is_encoder else 0
        cells = self._cells + (self._window_cells if any(x.slides for x in shape.layers) else 0)
        if not self._flash:
            return cells * self._tokens * _FLOAT
        return cells * (2 * self._tokens + (0 if shape.latent else 4 * self._sizes.sequences))

    def _compute(self, *, has_output: bool) -> int:
        """llama.cpp reuses its compute buffer, so only the largest step of the graph counts."""
        shape, sizes, row = self._shape, self._sizes, self._tokens * _FLOAT
        steps = [row * shape.activations + self._largest_state * sizes.sequences]
        if not self._flash:
            steps.append(row * shape.heads * self._cells)
        if has_output:
            steps.append(min(sizes.logits, self._tokens) * shape.vocabulary * _FLOAT)
        return self._masks + int(row * _HIDDEN_STATES * shape.width) + max(steps)


def _padded(count: int, multiple: int) -> int:
    return count + -count % multiple
