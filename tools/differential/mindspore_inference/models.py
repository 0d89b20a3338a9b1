"""Small whole models, written as users write them. Each family gives a body, and the inputs of its runs."""


def _model(t, text, inputs, **layers):
    """`text` knows the inputs as x0, x1 and so on, and each layer as `self.` and its keyword."""
    t.members.update({f"self.{name}": source for name, source in layers.items()})
    return text.strip().splitlines(), [[t.inputs[name] for name in inputs]]


def _unit(inputs, outputs, kernel=3, stride=1, group=1, activation="SiLU"):
    convolution = f"nn.Conv2d({inputs}, {outputs}, {kernel}, {stride}, 'pad', {kernel // 2}, group={group})"
    return f"nn.SequentialCell({convolution}, nn.BatchNorm2d({outputs}), nn.{activation}())"


def shifted_windows(t):
    text = """
x = self.patches(x0).transpose(0, 2, 3, 1)
n, h, w, c = x.shape
y = self.norm(x)
y = ops.concat((y[:, 1:], y[:, :1]), 1).view(n, h // 2, 2, w // 2, 2, c).permute(0, 1, 3, 2, 4, 5).reshape(-1, 4, c)
q, k, v = ops.unstack(self.qkv(y).reshape(-1, 4, 3, 2, c // 2).transpose(2, 0, 3, 1, 4), 0)
bias = self.bias[self.places.view(-1)].reshape(4, 4, -1).transpose(2, 0, 1).expand_dims(0)
y = ops.matmul(ops.softmax(ops.matmul(q * c**-0.5, k.swapaxes(-1, -2)) + bias, -1), v).swapaxes(1, 2)
x = x + ops.gelu(y.reshape(n, h // 2, w // 2, 2, 2, c).transpose(0, 1, 3, 2, 4, 5).reshape(n, h, w, c))
return self.merge(ops.cat([x[:, ::2, ::2], x[:, 1::2, ::2], x[:, ::2, 1::2], x[:, 1::2, 1::2]], -1)).mean((1, 2))"""
    return _model(
        t,
        text,
        [t.floats(2, 3, 8, 8)],
        patches="nn.Conv2d(3, 8, 2, 2, has_bias=True)",
        norm="nn.LayerNorm((8,), epsilon=1e-5)",
        qkv="nn.Dense(8, 24)",
        merge="nn.Dense(32, 5, has_bias=False)",
        bias="Parameter(ops.zeros((9, 2), ms.float32), name='bias')",
        places="Tensor(np.arange(16).reshape(4, 4) % 9, ms.int32)",
    )


def anchor_free_detector(t):
    text = """
fine = self.stem(ops.concat((x0[..., ::2, ::2], x0[..., 1::2, 1::2]), 1))
coarse = self.down(fine)
coarse = self.mix(ops.concat((coarse, self.pool(coarse), self.pool(self.pool(coarse))), 1))
x = self.head(fine + ops.interpolate(coarse, fine.shape[2:], mode='nearest'))
n, _, h, w = x.shape
rows, columns = ops.meshgrid(ms.numpy.arange(h) + 0.5, ms.numpy.arange(w) + 0.5, indexing='ij')
centres = ops.stack((columns, rows), -1).view(-1, 2)
sides, classes = ops.split(x.view(n, -1, h * w).transpose(0, 2, 1), (16, 3), -1)
reach = (ops.softmax(sides.view(n, -1, 4, 4), -1) * ms.numpy.arange(4)).sum(-1)
boxes = ops.clip_by_value(ops.concat((centres - reach[..., :2], centres + reach[..., 2:]), -1), 0.0, 4.0)
best, places = ops.topk(classes.reshape(n, -1), 4)
return ops.gather_elements(boxes, 1, (places // 3).unsqueeze(-1).tile((1, 1, 4))), places % 3, ops.sigmoid(best)"""
    return _model(
        t,
        text,
        [t.floats(2, 3, 16, 12)],
        stem=_unit(6, 8),
        down=_unit(8, 8, 3, 2, 8, "HSwish"),
        mix=_unit(24, 8, 1),
        pool="nn.MaxPool2d(5, 1, 'same')",
        head="nn.Conv2d(8, 19, 1, has_bias=True)",
    )


def region_head(t):
    text = """
boxes = self.decode(x1, x2)
scores, order = ops.topk(x2[:, 0], 6)
ranked, _, kept = self.suppress(ops.concat((ops.gather(boxes, order, 0), scores.reshape(6, 1)), 1))
regions = ops.concat((ops.zeros((6, 1), ms.float32), ranked[:, :4]), 1)
levels = ops.clamp(ops.floor(ops.log2(ops.sqrt((ranked[:, 2] - ranked[:, 0] + 1).abs()))), 0, 3).astype(ms.int32)
return self.align(x0, regions) * kept.astype(ms.float32).reshape(6, 1, 1, 1), levels, self.overlap(x1, boxes)"""
    corners = t.rng.random((8, 2)) * 12
    anchors = [[*corner, *(corner + 6 + 6 * t.rng.random(2))] for corner in corners]
    return _model(
        t,
        text,
        [t.floats(1, 2, 7, 7), t.input(anchors, "float32"), t.floats(8, 4, low=-1.0, high=1.0)],
        decode="P.BoundingBoxDecode((24, 22), (0.0, 0.1, 0.0, 0.1), (0.1, 0.1, 0.5, 0.5), 0.7)",
        suppress="P.NMSWithMask(0.3)",
        align="P.ROIAlign(2, 2, 0.25, 2)",
        overlap=f"P.IOU({t.pick('iou', 'iof')!r})",
    )


def shuffled_segmenter(t):
    text = """
x = self.stem(self.pad(x0))
n, c, h, w = x.shape
left, right = ops.split(x, c // 2, 1)
x = ops.concat((left, self.deep(right)), 1).reshape(n, 2, c // 2, h, w).transpose(0, 2, 1, 3, 4).reshape(n, c, h, w)
x = x * ops.sigmoid(self.gate(ops.concat((x.mean(1, True), x.amax(1, True)), 1)))
context = ops.interpolate(ops.adaptive_avg_pool2d(x, 3), (h, w), mode='bilinear', align_corners=True)
y = self.norm(self.up(ops.concat((x, self.wide(x), context), 1)))
return ops.softmax(ops.interpolate(self.slope(y), x0.shape[2:], mode='bilinear'), 1)"""
    return _model(
        t,
        text,
        [t.floats(2, 3, 11, 9)],
        pad="nn.Pad(((0, 0), (0, 0), (1, 1), (1, 1)), 'REFLECT')",
        stem=_unit(3, 8, 3, 2, 1, "ReLU6"),
        deep=_unit(4, 4, 5, 1, 4, "LeakyReLU"),
        gate="nn.Conv2d(2, 1, 7)",
        wide="nn.Conv2d(8, 8, 3, dilation=3)",
        up="nn.Conv2dTranspose(24, 4, 4, 2, 'pad', 1)",
        norm="nn.GroupNorm(2, 4)",
        slope="nn.PReLU(4)",
    )


def attention_reader(t):
    text = """
x, _ = self.encoder(self.pool(self.stem(x0)).squeeze(2).transpose(0, 2, 1))
state, letter, read = ops.zeros((x.shape[0], 8), ms.float32), ops.zeros((x.shape[0],), ms.int32), []
for _ in range(3):
    focus = ops.softmax(self.score(ops.tanh(x + state[:, None])), 1)
    glimpse = ops.bmm(focus.swapaxes(1, 2), x).squeeze(1)
    state = self.cell(ops.concat((glimpse, ops.one_hot(letter, 5, Tensor(1.0), Tensor(0.0))), 1), state)
    read.append(self.classes(state))
    letter = read[-1].argmax(1).astype(ms.int32)
return ops.log_softmax(ops.stack(read, 1), -1)"""
    return _model(
        t,
        text,
        [t.floats(2, 1, 4, 10)],
        stem=_unit(1, 6, 3, 1, 1, "ReLU"),
        pool="nn.MaxPool2d((4, 2), (4, 2))",
        encoder="nn.LSTM(6, 4, batch_first=True, bidirectional=True)",
        score="nn.Dense(8, 1)",
        cell="nn.GRUCell(13, 8)",
        classes="nn.Dense(8, 5)",
    )


def rotary_decoder(t):
    text = """
x = self.words(x0)
n, length, _ = x.shape
y = x * ops.rsqrt(x.pow(2).mean(-1, keep_dims=True) + 1e-6)
q, k, v = self.qkv(y).reshape(n, length, 4, 4).swapaxes(1, 2).split((2, 1, 1), 1)
angles = ops.outer(ops.arange(length).astype(ms.float32), self.rates).tile((1, 2))
q, k = [z * angles.cos() + ops.cat((-z[..., 2:], z[..., :2]), -1) * angles.sin() for z in (q, k)]
scores = ops.matmul(q, k.repeat_interleave(2, 1).swapaxes(2, 3)) / 2
hidden = ops.logical_or(ops.ones((length, length)).tril() == 0, (x0 == 0)[:, None, None, :])
weights = ops.softmax(scores.masked_fill(hidden, -1e4), -1)
x = x + ops.matmul(weights, v.broadcast_to((-1, 2, -1, -1))).swapaxes(1, 2).reshape(n, length, -1)
gate, up = x.chunk(2, -1)
return ops.matmul(self.down(ops.silu(gate) * up)[:, -1], self.words.embedding_table.T)"""
    return _model(
        t,
        text,
        [t.ints(2, 5, low=1, high=8)],
        words="nn.Embedding(9, 8)",
        qkv="nn.Dense(8, 16)",
        down="nn.Dense(4, 8)",
        rates="Tensor([1.0, 0.1], ms.float32)",
    )


def translator(t):
    text = """
future = ops.triu(ops.ones((3, 3), ms.float32), 1) * -1e4
return self.core(self.words(x0), self.words(x1), tgt_mask=future, src_key_padding_mask=x0 == 0)"""
    inputs = [t.input([[3, 1, 4, 0], [5, 2, 0, 0]], "int32"), t.ints(2, 3, low=0, high=8)]
    core = "nn.Transformer(8, 2, 1, 1, 12, activation='gelu', batch_first=True)"
    return _model(t, text, inputs, words="nn.Embedding(9, 8)", core=core)


def greedy_search(t):
    text = """
state, word, step = x0, ops.zeros((2,), ms.int32), x1 * 0
words = ops.zeros((2, 6), ms.int32)
while step < x1:
    state = self.cell(self.words(word), state)
    word = self.classes(state).argmax(-1).astype(ms.int32)
    words = ops.select(ops.broadcast_to(ms.numpy.arange(6) == step, (2, 6)), word[:, None] + words * 0, words)
    step = step + 1
    if (word == 1).all():
        break
return words, state"""
    inputs = [t.floats(2, 4), t.input(5, "int32")]
    return _model(t, text, inputs, words="nn.Embedding(7, 3)", cell="nn.GRUCell(3, 4)", classes="nn.Dense(4, 7)")


def recommender(t):
    text = """
fields = self.lookup(x0) * x1.expand_dims(2)
pairs = 0.5 * (ops.square(fields.sum(1)) - ops.square(fields).sum(1)).sum(1, keepdims=True)
text = ops.concat([ops.relu(layer(fields.swapaxes(1, 2))).max(axis=2) for layer in self.grams], 1)
return ops.sigmoid(pairs + self.deep(self.unit(text))), fields.std(1), ops.cumsum(x1, 1) / x1.sum(1)[:, None]"""
    return _model(
        t,
        text,
        [t.ints(3, 5, low=0, high=8), t.floats(3, 5, low=0.2, high=1.0)],
        lookup="nn.EmbeddingLookup(9, 4)",
        grams="nn.CellList([nn.Conv1d(4, 2, n, pad_mode='valid', has_bias=True) for n in (2, 3)])",
        unit="P.L2Normalize(1)",
        deep="nn.SequentialCell(nn.Dense(4, 6, activation='tanh'), nn.BatchNorm1d(6), nn.Dense(6, 1))",
    )


FAMILIES = {name: model for name, model in globals().items() if name[0].islower() and callable(model)}
