"""Blocks of site generators whose indented content CommonMark would take for code, or for the paragraph before."""

import re

from markdown_it.rules_block import StateBlock

_INDENT = 4
# An admonition or a tab of MkDocs. Its content begins on the next line.
_HEADER = re.compile(r'(?:!!!|\?\?\?\+?) ?[\w"]|===[!+]{0,2} "')
# A footnote or a definition. Its content begins after this mark.
_MARK = re.compile(r"\[\^[^\s\[\]]++\]:[ \t]*+|:[ \t]++")
# A name for mkdocstrings to document, with its settings in YAML.
_API_REFERENCE = re.compile(r"::: [\w.]++[ \t]*+\n[ \t]++\w++:\s")


def container(state: StateBlock, first_line: int, end_line: int, silent: bool) -> bool:
    """A block rule of markdown-it. The line of a header becomes a paragraph, and a mark is dropped."""
    start, end = state.bMarks[first_line] + state.tShift[first_line], state.eMarks[first_line]
    mark, is_reference = _MARK.match(state.src, start, end), bool(_API_REFERENCE.match(state.src, start))
    if state.is_code_block(first_line) or not (mark or is_reference or _HEADER.match(state.src, start, end)):
        return False
    if silent:
        return True
    outer_indent = state.blkIndent
    state.blkIndent = state.sCount[first_line] + (min(_INDENT, len(mark[0])) if mark else _INDENT)
    state.line = first_line + 1
    state.push("container_open", "div", 1).map = [first_line, first_line + 1]
    if is_reference:
        while state.line < end_line and (state.isEmpty(state.line) or state.sCount[state.line] > outer_indent):
            state.line += 1
    elif mark:
        written = state.bMarks[first_line], state.tShift[first_line], state.sCount[first_line]
        state.bMarks[first_line], state.tShift[first_line], state.sCount[first_line] = mark.end(), 0, state.blkIndent
        state.md.block.tokenize(state, first_line, end_line)
        state.bMarks[first_line], state.tShift[first_line], state.sCount[first_line] = written
    else:
        header = state.push("inline", "", 0)
        header.content, header.map = state.src[start:end].rstrip(), [first_line, first_line + 1]
        state.md.block.tokenize(state, first_line + 1, end_line)
    state.push("container_close", "div", -1)
    state.blkIndent = outer_indent
    return True
