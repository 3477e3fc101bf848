"""A device without JAX. Its buffers are private arrays, and one that has been donated can no longer be used."""

import dataclasses

import numpy as np

import shapegrad as sg
from shapegrad.capture.device.backend import DeviceBackend, Outcome
from shapegrad.capture.native.buffers import allocator
from shapegrad.capture.reference import evaluator
from shapegrad.core.residence import transfers
from shapegrad.formulas.environment import evaluate, with_terms


class MockBuffer:
    def __init__(self, device, array):
        self.device, self.array = device, array


class Mock(DeviceBackend):
    def __init__(self, name="mock", lacks=(), meanwhile=lambda: None):
        super().__init__(name)
        self.lacks, self.meanwhile, self.runs = lacks, meanwhile, 0

    def upload(self, array):
        return MockBuffer(self.name, array.copy("K"))

    def download(self, buffer):
        assert buffer.device == self.name
        return buffer.array

    def extract(self, buffer, part):
        flat = self.download(buffer).transpose(part.order).ravel()
        steps = [stride * flat.itemsize for stride in part.strides]
        return self.upload(np.lib.stride_tricks.as_strided(flat[part.offset :], part.shape, steps))

    def supports(self, primitive):
        return primitive.name not in self.lacks

    def keeps_on_host(self, graph):
        return {op.inputs[0].root for op in graph.ops if op.name == "next_key"}

    def lower(self, graph, operands):
        def at(sizes):
            values = dict(zip(graph.symbols(), sizes, strict=True))

            def numbers(tree):
                return with_terms(lambda term: evaluate(term, values), tree)

            return lambda *lists: self._run(graph, numbers, operands, *lists)

        return at

    def _run(self, graph, numbers, operands, written, read, host):
        self.runs += 1
        old = [self.download(buffer) for buffer in written]
        for buffer in written:
            del buffer.array
        new = [array.copy("K") for array in old]
        arrays = [*new, *map(self.download, read), *host]
        given = dict(zip((*operands.written, *operands.read, *operands.host), arrays, strict=True))
        for value, (block, offset, strides) in operands.aliases.items():
            steps = [stride * given[block].itemsize for stride in strides]
            given[value] = np.lib.stride_tricks.as_strided(given[block][offset:], numbers(value.shape), steps)
        self.meanwhile()
        try:
            outputs, check = evaluator(graph, numbers)(given), None
        except IndexError as error:
            outputs, new, check = None, old, raising(error)
        outputs = outputs or [allocator(value, numbers(value.shape))() for value in graph.outputs]
        return Outcome(*[[MockBuffer(self.name, array) for array in each] for each in (outputs, new)], check)


def raising(error):
    def check():
        raise error

    return check


def on_mock(function, **options):
    return sg.compile(function, device=Mock(**options))


def moved(action):
    """Return the uploads and the downloads that `action()` causes."""
    before = dataclasses.replace(transfers)
    action()
    return transfers.uploads - before.uploads, transfers.downloads - before.downloads
