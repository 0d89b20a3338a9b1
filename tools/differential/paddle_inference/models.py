"""Small whole models, written as users write them: eager code that `paddle.jit.save` turns into a program.

Each function declares its inputs on `t`, makes its layers as `__init__` would, and gives its forward pass.
"""

import paddle
import paddle.nn.functional as F
from paddle import nn


def _unit(inputs, outputs, kernel=3, stride=1, groups=1, activation=nn.Silu):
    convolution = nn.Conv2D(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias_attr=False)
    return nn.Sequential(convolution, nn.BatchNorm2D(outputs), activation())


def _windows(x):
    return x.reshape([-1, 2, 4, 2, 4, x.shape[-1]]).transpose([0, 1, 3, 2, 4, 5]).reshape([-1, 16, x.shape[-1]])


def shifted_windows(self, t):
    t.x("N", 3, 16, 16)
    self.patches, self.norm = nn.Conv2D(3, 8, 2, 2), nn.LayerNorm(8)
    self.qkv, self.merge = nn.Linear(8, 24), nn.Linear(32, 5)
    self.bias = self.create_parameter([49, 2])

    def forward(self, image):
        x = self.patches(image).transpose([0, 2, 3, 1])
        zones = paddle.zeros([1, 8, 8, 1])
        zones[:, -4:-2] = 1
        zones[:, -2:, -2:] = 2
        zones = _windows(zones).squeeze(-1)
        mask = (zones.unsqueeze(1) != zones.unsqueeze(2)).astype("float32") * -100
        places = paddle.stack(paddle.meshgrid(paddle.arange(4), paddle.arange(4))).flatten(1)
        apart = places[:, :, None] - places[:, None, :] + 3
        bias = paddle.index_select(self.bias, (apart[0] * 7 + apart[1]).flatten()).reshape([16, 16, 2])
        qkv = self.qkv(_windows(paddle.roll(self.norm(x), (-2, -2), (1, 2))))
        q, k, v = qkv.reshape([-1, 16, 3, 2, 4]).transpose([2, 0, 3, 1, 4]).unbind()
        scores = (q * 0.5) @ k.transpose([0, 1, 3, 2]) + bias.transpose([2, 0, 1])
        scores = (scores.reshape([-1, 4, 2, 16, 16]) + mask[None, :, None]).reshape([-1, 2, 16, 16])
        y = (F.softmax(scores) @ v).transpose([0, 2, 1, 3]).reshape([-1, 2, 2, 4, 4, 8])
        x = x + paddle.roll(y.transpose([0, 1, 3, 2, 4, 5]).reshape([-1, 8, 8, 8]), (2, 2), (1, 2))
        return self.merge(paddle.concat([x[:, ::2, ::2], x[:, 1::2, ::2], x[:, ::2, 1::2], x[:, 1::2, 1::2]], -1))

    return forward


def anchor_free_detector(self, t):
    t.x("N", 3, "BIG", 32), t.positive("N", 2)
    self.stem, self.down, self.mix = _unit(3, 8, 3, 2), _unit(8, 8, 3, 2), _unit(24, 8, 1)
    self.head = nn.Conv2D(8, 4 * 4 + 3, 1)

    def forward(self, image, scale):
        fine = self.stem(image)
        coarse = self.down(fine)
        coarse = self.mix(paddle.concat([coarse, F.max_pool2d(coarse, 5, 1, 2), F.max_pool2d(coarse, 9, 1, 4)], 1))
        fine = fine + F.interpolate(coarse, paddle.shape(fine)[2:])
        boxes, scores = [], []
        for level, stride in ((fine, 2), (coarse, 4)):
            _, _, h, w = level.shape
            rows, columns = paddle.meshgrid(paddle.arange(h) + 0.5, paddle.arange(w) + 0.5)
            centres = paddle.stack([columns, rows], -1).astype("float32").reshape([-1, 2])
            sides, classes = self.head(level).flatten(2).transpose([0, 2, 1]).split([16, 3], -1)
            before, after = (F.softmax(sides.reshape([0, 0, 4, 4])) @ paddle.linspace(0, 3, 4)).chunk(2, -1)
            boxes.append(paddle.concat([centres - before, centres + after], -1) * stride)
            scores.append(F.sigmoid(classes))
        best, places = paddle.topk(paddle.concat(scores, 1).flatten(1), 4)
        batch = paddle.arange(paddle.shape(best)[0]).unsqueeze(-1).tile([1, 4]).astype("int64")
        chosen = paddle.gather_nd(paddle.concat(boxes, 1), paddle.stack([batch, places // 3], -1))
        return chosen / scale.flip(1).tile([1, 2]).unsqueeze(1), places % 3, best

    return forward


def deformable_attention(self, t):
    t.x("N", 8, "H", "W"), t.unit("N", 5, 4), t.y("N", 5, 8)
    self.offsets, self.weights, self.refine = nn.Linear(8, 2 * 3 * 2), nn.Linear(8, 2 * 3), nn.Linear(8, 4)
    self.attention, self.norm = nn.MultiHeadAttention(8, 2), nn.GroupNorm(2, 8)

    def forward(self, features, boxes, queries):
        n, _, h, w = features.shape
        angles = boxes[..., None] * 6.28 / 100 ** (paddle.arange(2, dtype="float32") / 2)
        queries = self.attention(queries + paddle.stack([angles[..., 0].sin(), angles[..., 1].cos()], 3).flatten(2))
        places = (
            boxes[:, :, None, None, :2] + self.offsets(queries).reshape([n, 5, 2, 3, 2]) * boxes[:, :, None, None, 2:]
        )
        grid = (2 * places - 1).transpose([0, 2, 1, 3, 4]).flatten(0, 1)
        samples = F.grid_sample(self.norm(features).reshape([n * 2, 4, h, w]), grid, align_corners=False)
        weights = (
            F.softmax(self.weights(queries).reshape([n, 5, 2, 3])).transpose([0, 2, 1, 3]).reshape([n * 2, 1, 5, 3])
        )
        y = (samples * weights).sum(-1).reshape([n, 8, 5]).transpose([0, 2, 1])
        refined = F.sigmoid(self.refine(y) + paddle.log(boxes.clip(min=1e-5) / (1 - boxes).clip(min=1e-5)))
        return refined, paddle.einsum("bqc,bchw->bqhw", y, features)

    return forward


def segmenter(self, t):
    t.x("N", 3, "BIG", "BIG")
    self.stem, self.deep, self.fuse = _unit(3, 6, 3, 2, 1, nn.ReLU), _unit(6, 6, 5, 2, 6, nn.Hardswish), _unit(24, 4, 1)
    self.wide, self.gate = nn.Conv2D(6, 6, 3, padding=4, dilation=4), nn.Conv1D(1, 1, 3, padding=1)
    self.up, self.norm, self.slope = nn.Conv2DTranspose(4, 12, 4, 2, 1), nn.InstanceNorm2D(3), nn.PReLU(3)

    def forward(self, image):
        x = self.deep(self.stem(F.pad(image, [1, 1, 1, 1], "reflect")))
        x = x * F.sigmoid(self.gate(x.mean([2, 3]).unsqueeze(1))).transpose([0, 2, 1]).unsqueeze(-1)
        size = paddle.shape(x)[2:]
        pooled = [F.interpolate(F.adaptive_avg_pool2d(x, n), size, mode="bilinear", align_corners=True) for n in (1, 3)]
        y = self.slope(self.norm(F.pixel_shuffle(self.up(self.fuse(paddle.concat([x, self.wide(x), *pooled], 1))), 2)))
        return F.softmax(F.interpolate(y, paddle.shape(image)[2:], mode="bilinear"), 1)

    return forward


def attention_reader(self, t):
    t.x("N", 1, 8, "BIG")
    self.stem, self.encoder = _unit(1, 6, 3, (2, 1)), nn.LSTM(6, 4, direction="bidirect")
    self.score, self.query = nn.Linear(8, 1), nn.Linear(8, 8)
    self.cell, self.classes = nn.GRUCell(8 + 5, 8), nn.Linear(8, 5)

    def forward(self, image):
        x = self.encoder(F.max_pool2d(self.stem(image), (4, 2)).squeeze(2).transpose([0, 2, 1]))[0]
        n = paddle.shape(x)[0]
        state, letter, read = paddle.zeros([n, 8]), paddle.zeros([n], "int32"), paddle.zeros([n, 6, 5])
        for step in range(paddle.to_tensor(6)):
            focus = F.softmax(self.score(paddle.tanh(x + self.query(state).unsqueeze(1))), 1)
            glimpse = paddle.mm(focus.transpose([0, 2, 1]), x).squeeze(1)
            state = self.cell(paddle.concat([glimpse, F.one_hot(letter, 5)], 1), state)[0]
            logits = self.classes(state)
            read[:, step, :] = logits
            letter = logits.argmax(1, dtype="int32")
        return F.softmax(read)

    return forward


def _rotated(x, positions):
    angles = paddle.outer(positions.astype("float32"), 100 ** -(paddle.arange(0, 4, 2, "float32") / 4))
    angles = paddle.concat([angles, angles], -1)
    return x * angles.cos() + paddle.concat([-x[..., 2:], x[..., :2]], -1) * angles.sin()


def _step(self, ids, keys, values):
    x, past = self.words(ids), paddle.shape(keys)[2]
    positions = paddle.arange(paddle.shape(ids)[1]) + past
    y = x * paddle.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
    q = _rotated(self.q(y).reshape([0, 0, 4, 4]).transpose([0, 2, 1, 3]), positions)
    k, v = self.kv(y).reshape([0, 0, 4, 4]).transpose([0, 2, 1, 3]).chunk(2, 1)
    keys, values = paddle.concat([keys, _rotated(k, positions)], 2), paddle.concat([values, v], 2)
    scores = paddle.matmul(q, keys.repeat_interleave(2, 1), transpose_y=True) / 2
    visible = paddle.arange(paddle.shape(keys)[2]) <= positions.unsqueeze(1)
    weights = F.softmax(paddle.where(visible, scores, paddle.full_like(scores, -1e9)))
    x = x + (weights @ values.repeat_interleave(2, 1)).transpose([0, 2, 1, 3]).flatten(2)
    gate, up = self.up(x).chunk(2, -1)
    last = (x + self.down(F.silu(gate) * up))[:, -1]
    return paddle.matmul(last, self.words.weight, transpose_y=True), keys, values


def rotary_decoder(self, t):
    t.index(11, "N", "T")
    self.words, self.q, self.kv = nn.Embedding(11, 16), nn.Linear(16, 16), nn.Linear(16, 16)
    self.up, self.down = nn.Linear(16, 24), nn.Linear(12, 16)

    def forward(self, ids):
        start = paddle.zeros([paddle.shape(ids)[0], 2, 1, 4])
        logits, keys, values = _step(self, ids, start, start)
        while paddle.shape(ids)[1] < 8:
            word = logits.argmax(-1, keepdim=True)
            ids = paddle.concat([ids, word], 1)
            logits, keys, values = _step(self, word, keys, values)
            if paddle.all(word == 3):
                break
        return ids, logits

    return forward


def translator(self, t):
    t.index(9, "N", "T"), t.index(9, "N", "H")
    self.words, self.places = nn.Embedding(9, 8, padding_idx=0), nn.Embedding(9, 8)
    self.core = nn.Transformer(8, 2, 1, 1, 12)

    def forward(self, source, target):
        def embedded(ids):
            return self.words(ids) * 8**0.5 + self.places(paddle.cumsum(paddle.ones_like(ids), 1) - 1)

        padding = (source == 0).astype("float32").unsqueeze([1, 2]) * -5
        future = self.core.generate_square_subsequent_mask(paddle.shape(target)[1])
        return F.log_softmax(self.core(embedded(source), embedded(target), padding, future, padding))

    return forward


def wrapped_cells(self, t):
    t.x("N", 5, 3), t.index(6, "N", low=1)
    self.both, self.back = nn.BiRNN(nn.LSTMCell(3, 4), nn.LSTMCell(3, 4)), nn.RNN(nn.GRUCell(8, 3), is_reverse=True)

    def forward(self, x, lengths):
        return self.back(self.both(x, sequence_length=lengths)[0])

    return forward


def beam_search(self, t):
    t.x(2, 6)
    self.words, self.cell, self.classes = nn.Embedding(7, 4), nn.GRUCell(4, 6), nn.Linear(6, 7)
    self.decoder = nn.BeamSearchDecoder(self.cell, 0, 1, 2, self.words, self.classes)

    def forward(self, state):
        return nn.dynamic_decode(self.decoder, state, max_step_num=4)[0]

    return forward


def experts(self, t):
    t.x("BIG", 6)
    self.router, self.experts = nn.Linear(6, 3), nn.LayerList(nn.Linear(6, 6) for _ in range(3))

    def forward(self, x):
        weights, chosen = paddle.topk(F.softmax(self.router(x)), 2)
        y = paddle.zeros_like(x)
        for n, expert in enumerate(self.experts):
            rows, ranks = (places.flatten() for places in paddle.nonzero(chosen == n, as_tuple=True))
            if paddle.shape(rows)[0] > 0:
                y = paddle.index_add(y, rows, 0, F.gelu(expert(x[rows])) * weights[rows, ranks][:, None])
        return y

    return forward


def filtered_boxes(self, t):
    t.boxes("BIG", side=16), t.x("BIG", 3), t.x(1, 2, "H", "W")

    def forward(self, boxes, logits, features):
        scores = F.sigmoid(logits).max(1)
        boxes[:, 0::2] = boxes[:, 0::2].clip(1, 12)
        kept = (scores > 0.6) & (boxes[:, 2] - boxes[:, 0] > 3)
        boxes, scores = boxes[kept], scores[kept]
        boxes = boxes[paddle.argsort(scores, descending=True)[:5]]
        scores[scores < 0.9] = 0
        count = paddle.shape(boxes)[:1].astype("int32")
        return boxes, scores, paddle.vision.ops.roi_align(features, boxes, count, 2, 0.25)

    return forward


def growing_list(self, t):
    t.x("N", "T", 4)
    self.layer = nn.Linear(4, 4)

    def forward(self, x):
        states, state = [], paddle.zeros_like(x[:, 0])
        for step in range(paddle.shape(x)[1]):
            state = paddle.tanh(self.layer(state) + x[:, step])
            if state.mean() > 0:
                state = state * 0.5
            states.append(state)
        return paddle.stack(states, 1), states[-1]

    return forward


def conformer(self, t):
    t.x("N", "BIG", 8), t.index(9, "N", low=3)
    self.subsample, self.project, self.norm = nn.Conv2D(1, 2, 3, 2), nn.Linear(6, 8), nn.BatchNorm1D(8)
    self.widen, self.depthwise = nn.Conv1D(8, 16, 1), nn.utils.weight_norm(nn.Conv1D(8, 8, 5, groups=8, dilation=2))
    self.up = nn.Conv1DTranspose(8, 1, 8, 4, 2)

    def forward(self, sound, lengths):
        x = self.project(F.relu(self.subsample(sound.unsqueeze(1))).transpose([0, 2, 1, 3]).flatten(2))
        n, time, _ = x.shape
        scores = x @ x.transpose([0, 2, 1]) / 8
        shifted = paddle.concat([paddle.zeros([n, time, 1]), scores], -1).reshape([n, time + 1, time])[:, 1:]
        valid = F.sequence_mask(lengths, time, "float32").unsqueeze(1)
        x = (F.softmax(scores + shifted + (valid - 1) * 1e4) @ x).transpose([0, 2, 1])
        y = self.depthwise(F.pad(F.glu(self.widen(x), 1) * valid, [8, 0], data_format="NCL"))
        return paddle.tanh(self.up(F.leaky_relu(x + F.swish(self.norm(y)), 0.1)))

    return forward


def graph_network(self, t):
    t.x(6, 4), t.index(6, 2, "BIG")
    self.layer = nn.Linear(4, 3)

    def forward(self, x, edges):
        gathered = [paddle.geometric.send_u_recv(x, edges[0], edges[1], how) for how in ("sum", "mean", "max", "min")]
        y = F.normalize(self.layer(paddle.add_n(gathered)))
        graphs = paddle.to_tensor([0, 0, 0, 2, 2, 2])
        return y, paddle.geometric.segment_mean(y, graphs), paddle.geometric.segment_max(y, graphs)

    return forward


def fused_attention_call(self, t):
    t.x("N", "T", 2, 8), t.y("N", "T", 2, 8)

    def forward(self, q, kv):
        return F.scaled_dot_product_attention(
            q, kv, kv, paddle.triu(paddle.full([1, 1, q.shape[1], q.shape[1]], -1e4), 1), training=False
        )

    return forward


MODELS = {name: model for name, model in globals().items() if name[0].islower() and callable(model)}
