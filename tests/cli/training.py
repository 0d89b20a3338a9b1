"""What the tests of `oarlock train` share."""

import oarlock
from tests.api.classifier import contents

COUNT = 5  # Of the batches that the `train` fixture writes.


def saved(path):
    scope = oarlock.Scope()
    scope.load(path)
    return contents(scope), scope["@random"].tolist()
