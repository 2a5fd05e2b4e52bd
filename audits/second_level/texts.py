"""Compares the prompt and the texts of an archive with what the checkpoint's tokenizer makes of them."""

from audits.first_level.evidence import Encoding, Evidence
from audits.outcomes.failures import Rejected, require
from audits.outcomes.handling import Departures
from witnesses.records.subjects import LanguageModel
from witnesses.sources.pinned import PinnedFiles
from witnesses.sources.tokenizer import Tokenizer, library


def check_texts(
    subject: LanguageModel, files: PinnedFiles, evidence: Evidence, departures: Departures
) -> None:
    """No theorem depends on them."""
    tokenizer, encodings = Tokenizer(files, departures.note), evidence.encodings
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
    reasons = []
    for ids, text in evidence.texts:
        if (found := tokenizer.decode(ids)) != text:
            reasons.append(f"the tokens {ids} read {found!r}, not {text[:200]!r}")
            require(tokenizer.decode_alone(ids) == text, reasons[-1] + hint)
    if reasons:
        reason = f"the texts are those of the tokens at a text's start; in context {reasons[0]}"
        departures.note(Rejected(reason))
