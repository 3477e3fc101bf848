"""A real client, and one server for all tests: each has a folder of its own."""

import asyncio
import sys

import pytest_asyncio
import pytest_lsp
from lsprotocol import types
from pytest_lsp import ClientServerConfig, LanguageClient

EVERYWHERE = types.Range(types.Position(0, 0), types.Position(10**6, 0))


@pytest_lsp.fixture(
    config=ClientServerConfig([sys.executable, "-m", "shapegrad", "lsp"]), scope="module", loop_scope="module"
)
async def client(lsp_client: LanguageClient):
    await lsp_client.initialize_session(types.InitializeParams(types.ClientCapabilities()))
    yield
    await lsp_client.shutdown_session()


def units(text):
    return len(text.encode("utf-16-le")) // 2


class Buffer:
    """An open file. It counts columns as editors do by default, in UTF-16."""

    def __init__(self, client, path, text):
        self.client, self.uri, self.text, self.version = client, path.as_uri(), text, 1
        self.id = types.TextDocumentIdentifier(self.uri)
        client.text_document_did_open(
            types.DidOpenTextDocumentParams(types.TextDocumentItem(self.uri, "python", 1, text))
        )

    def position(self, offset):
        lines = self.text[:offset].split("\n")
        return types.Position(len(lines) - 1, units(lines[-1]))

    def offset(self, position):
        return next(at for at in range(len(self.text) + 1) if self.position(at) == position)

    def range(self, piece):
        start = self.text.index(piece)
        return types.Range(self.position(start), self.position(start + len(piece)))

    def at(self, range):
        return self.text[self.offset(range.start) : self.offset(range.end)]

    def replace(self, old, new):
        self.apply(types.TextEdit(self.range(old), new))

    def apply(self, *edits):
        for edit in sorted(edits, key=lambda each: each.range.start, reverse=True):
            start, end = self.offset(edit.range.start), self.offset(edit.range.end)
            self.text, self.version = self.text[:start] + edit.new_text + self.text[end:], self.version + 1
            self.client.text_document_did_change(
                types.DidChangeTextDocumentParams(
                    types.VersionedTextDocumentIdentifier(self.version, self.uri),
                    [types.TextDocumentContentChangePartial(edit.range, edit.new_text)],
                )
            )

    def close(self):
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(self.id))

    async def hinted(self):
        """Return the text with its hints in brackets."""
        text, hints = (
            self.text,
            await self.client.text_document_inlay_hint_async(types.InlayHintParams(self.id, EVERYWHERE)),
        )
        for hint in reversed(hints):
            text = f"{text[: self.offset(hint.position)]}<{hint.label}>{text[self.offset(hint.position) :]}"
        return text

    async def diagnostics(self):
        await self.hinted()  # The server publishes what it knows before it answers.
        return self.client.diagnostics[self.uri]

    async def unasked_diagnostics(self, count):
        async with asyncio.timeout(60):
            while len(self.client.diagnostics[self.uri]) != count:
                await asyncio.sleep(0.005)
        return self.client.diagnostics[self.uri]

    async def hover(self, piece):
        found = await self.client.text_document_hover_async(types.HoverParams(self.id, self.range(piece).start))
        return found and found.contents.value

    async def fixes(self, piece):
        request = types.CodeActionParams(self.id, self.range(piece), types.CodeActionContext([]))
        return await self.client.text_document_code_action_async(request)


@pytest_asyncio.fixture(loop_scope="module")
async def edit(client, tmp_path):
    """Open a text that is not on disk."""
    buffers = []

    def edit(text, name="model.py"):
        buffers.append(Buffer(client, tmp_path / name, text))
        return buffers[-1]

    yield edit
    for buffer in buffers:
        buffer.close()
