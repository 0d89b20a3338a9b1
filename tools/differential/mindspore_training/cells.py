"""Training cells: a network, a loss and an optimizer, each as source text. A network's input is [4, *shape]."""

from typing import NamedTuple


class Cell(NamedTuple):
    members: str  # The arguments of a `SequentialCell`.
    shape: tuple
    loss: str = "nn.CrossEntropyLoss()"
    optimizer: str = "nn.Momentum(P_, 0.1, 0.9)"
    wrapper: str = "nn.TrainOneStepCell(N_, O_)"
    tokens: int = 0  # The input is integers below this.
    soft: bool = False  # The targets are probabilities, and not classes.
    body: str = "self.net(x)"


_MLP = "nn.Dense(4, 5), nn.Tanh(), nn.Dense(5, 3)"
_HEAD = "nn.Flatten(), nn.Dense({}, 3)"

NETWORKS = {
    "lenet": Cell(
        "nn.Conv2d(1, 2, 3, pad_mode='valid', has_bias=True), nn.ReLU(), nn.MaxPool2d(2, 2), "
        f"nn.Conv2d(2, 3, 2, stride=2), nn.AvgPool2d(2, 1, 'same'), {_HEAD.format(12)}",
        (1, 8, 8),
        "nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction='mean')",
    ),
    "mobile": Cell(
        "nn.Conv2d(2, 4, 3, stride=2, pad_mode='pad', padding=1), nn.BatchNorm2d(4), nn.HSwish(), "
        "nn.Conv2d(4, 4, 3, group=4, dilation=2), nn.BatchNorm2d(4, momentum=0.5), nn.ReLU6(), "
        f"nn.MaxPool2d(3, 2, 'same'), nn.AdaptiveAvgPool2d(1), {_HEAD.format(4)}",
        (2, 8, 8),
    ),
    "frozen_statistics": Cell(
        f"nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2, use_batch_statistics=False), nn.PReLU(2), {_HEAD.format(8)}", (2, 2, 2)
    ),
    "decoder": Cell(
        f"nn.Conv2dTranspose(2, 4, 3, stride=2), nn.GroupNorm(2, 4), nn.LeakyReLU(), {_HEAD.format(64)}", (2, 2, 2)
    ),
    "audio": Cell(f"nn.Conv1d(2, 3, 3), nn.BatchNorm1d(3), nn.ELU(), nn.MaxPool1d(2, 2), {_HEAD.format(9)}", (2, 6)),
    "video": Cell(f"nn.Conv3d(1, 2, 2), nn.Sigmoid(), nn.MaxPool3d(2, 2), {_HEAD.format(4)}", (1, 2, 4, 2)),
    "tabular": Cell("nn.Dense(4, 5, has_bias=False), nn.BatchNorm1d(5), nn.GELU(), nn.Dense(5, 3)", (4,)),
    "bag_of_words": Cell(
        "nn.Embedding(9, 4, padding_idx=0), nn.LayerNorm((4,), epsilon=0.1), nn.Dense(4, 3)",
        (5,),
        tokens=9,
        body="self.net(x).mean(1)",
    ),
    "transformer": Cell(
        "nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2, 6, 0.0, 'gelu', batch_first=True), nn.Dense(8, 3)",
        (5,),
        optimizer="nn.AdamWeightDecay(P_, 0.02, weight_decay=0.1, eps=1e-3)",
        tokens=9,
        body="self.net(x)[:, 0]",
    ),
    "dropout": Cell(  # So unlikely that both generators keep everything.
        f"nn.Conv2d(2, 2, 1), nn.Dropout2d(1e-6), nn.Dropout(p=1e-6), {_HEAD.format(8)}", (2, 2, 2)
    ),
    "bidirectional": Cell("nn.LSTM(2, 3, 2, bidirectional=True)", (3, 2), body="self.net(x)[0][:, -1, 1:4]"),
    "lstm": Cell("nn.LSTM(2, 3, batch_first=True)", (3, 2), body="self.net(x)[0][:, -1]"),
    "gru": Cell("nn.GRU(2, 3, batch_first=True)", (3, 2), body="self.net(x)[0][:, -1]"),
}

LOSSES = {
    "nll": Cell(f"{_MLP}, nn.LogSoftmax()", (4,), "nn.NLLLoss()"),
    "smoothed": Cell(_MLP, (4,), "nn.CrossEntropyLoss(Tensor([1.0, 2, 3]), 1, label_smoothing=0.1)"),
    "unreduced": Cell(_MLP, (4,), "nn.SoftmaxCrossEntropyWithLogits(sparse=True)"),
    "bce": Cell(f"{_MLP}, nn.Sigmoid()", (4,), "nn.BCELoss(reduction='mean')", soft=True),
    **{
        name: Cell(_MLP, (4,), f"nn.{loss}", soft=True)
        for name, loss in {
            "soft": "SoftmaxCrossEntropyWithLogits(reduction='mean')",
            "logits": "BCEWithLogitsLoss(pos_weight=Tensor([1.0, 2, 3]))",
            "squared": "MSELoss()",
            "absolute": "L1Loss()",
            "smooth": "SmoothL1Loss(0.3, 'mean')",
            "divergence": "KLDivLoss('batchmean')",
        }.items()
    },
}

OPTIMIZERS = {
    name: Cell(_MLP, (4,), optimizer=f"nn.{optimizer}")
    for name, optimizer in {
        "nesterov": "Momentum(P_, [0.2, 0.1, 0.3, 0.1], 0.8, weight_decay=0.1, use_nesterov=True)",
        "groups": "Momentum([{'params': P_[:2], 'lr': 0.3}, {'params': P_[2:], 'weight_decay': 0.1}], 0.1, 0.9)",
        "sgd": "SGD(P_, 0.2)",
        "damped": "SGD(P_, 0.2, 0.8, 0.3, 0.1)",
        "sgd_nesterov": "SGD(P_, 0.2, 0.8, nesterov=True)",
        "adam": "Adam(P_, nn.CosineDecayLR(0.01, 0.1, 3), 0.8, 0.9, 1e-2, weight_decay=0.1)",
        "nadam": "Adam(P_, 0.1, 0.8, 0.9, 1e-2, use_nesterov=True)",
        "amsgrad": "Adam(P_, 0.3, 0.5, 0.5, 1e-2, use_amsgrad=True)",
        "lazy": "LazyAdam(P_, 0.1)",
        "adamw": "AdamWeightDecay(P_, 0.1, 0.8, 0.9, 1e-2, 0.2)",
        "adamax": "AdaMax(P_, 0.1, 0.8, 0.9, 1e-2)",
        "adagrad": "Adagrad(P_, 0.1, 0.2)",
        "adadelta": "Adadelta(P_, 1.0, 0.8, 1e-2)",
        "centred": "RMSProp(P_, 0.05, 0.8, 0.5, 1e-2, centered=True)",
        "ftrl": "FTRL(P_, 0.1, 0.2, -0.4, 0.0, 0.1)",  # With an L1 term, MindSpore's CPU kernel loses a sign.
        "proximal": "ProximalAdagrad(P_, 0.1, 0.2, 0.1, 0.2)",
        "asgd": "ASGD(P_, 0.2)",
    }.items()
}
# On eight weights or more, MindSpore's kernel estimates the root, and is out by 1e-4.
OPTIMIZERS["rmsprop"] = Cell("nn.Dense(2, 3)", (2,), optimizer="nn.RMSProp(P_, 0.05, 0.8, 0.5, 1e-2)")

WRAPPERS = {
    "interleaved": Cell(_MLP, (4,), wrapper="nn.TrainOneStepCell(nn.MicroBatchInterleaved(N_, 2), O_)"),
    "fixed_scale": Cell(
        _MLP, (4,), optimizer="nn.SGD(P_, 0.2, loss_scale=8.0)", wrapper="nn.TrainOneStepCell(N_, O_, 8.0)"
    ),
}

CELLS = {**NETWORKS, **LOSSES, **OPTIMIZERS, **WRAPPERS}
