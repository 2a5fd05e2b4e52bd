"""Checks the prompt and the texts with the checkpoint's tokenizer. No theorem depends on it."""

from audits.checkpoint.sources import Departures
from audits.first_level.evidence import Encoding
from audits.outcomes.failures import Rejected, require
from witnesses.records.subjects import LanguageModel
from witnesses.sources.pinned import PinnedFiles
from witnesses.sources.tokenizer import Tokenizer, library


def check_texts(
    subject: LanguageModel,
    files: PinnedFiles,
    texts: list[tuple[list[int], str]],
    encodings: list[Encoding],
    departures: Departures,
) -> None:
    tokenizer = Tokenizer(files, departures.note)
    hint = f"; the archive was made with {subject.library[:100]}" if subject.library else ""
    hint = "" if subject.library == library() else hint
    if subject.prompt:
        encodings = [Encoding("the prompt", subject.prompt, [], subject.token_ids), *encodings]
    for name, prompt, later, stated in encodings:
        messages = [(message.role, message.content) for message in later]
        if tokenizer.prompt(prompt, messages) != stated:
            reason = f"the token ids are not those of {name}{hint}"
            require(tokenizer.prompt(prompt, messages, sanitized=False) == stated, reason)
            departures.note(Rejected(f"transformers takes the control tokens within {name} as plain text"))
    misread = [(ids, text, found) for ids, text in texts if (found := tokenizer.decode(ids)) != text]
    reasons = [f"the tokens {ids} read {found!r}, not {text[:200]!r}" for ids, text, found in misread]
    for (ids, text, _), reason in zip(misread, reasons, strict=True):
        require(tokenizer.decode_alone(ids) == text, reason + hint)
    if misread:
        departures.note(
            Rejected(f"the texts are those of the tokens at a text's start; in context {reasons[0]}")
        )
