"""The table of structured file formats, and how each is recognised by its name or its first bytes.

A `DocumentFormat` is translated in place. Any other is refused, so that `translate` never takes it for prose. To add a
format, write a `Document`, make its row in `FORMATS` a `DocumentFormat`, and put a sample in tests/documents/samples.

Refusing prose is as bad as translating markup, so content counts only where no sentence would look like it: a line
that begins with a tag, a brace, `#` or a number proves nothing. A suffix that is also a language's code, as in
`news.md`, `train.ts` or `dev.arb`, needs some support from the content.
"""

import dataclasses
import pkgutil
import re
from collections.abc import Callable

import webencodings

from nmt_jax.corpora import po, xliff
from nmt_jax.documents.base import Document
from nmt_jax.errors import argument
from nmt_jax.io import paths

HEAD_BYTES = 1 << 16  # How much of a file is looked at.

_EXTRACT = "Put its text in a file with one sentence or paragraph on each line."
_CONVERT = "Convert it to PO or XLIFF, which are filled in place, or put its texts in a file with one on each line."
_SAVE_AS_TEXT = "Save it as DOCX, or as plain text in UTF-8 with one sentence or paragraph on each line."
_ONE_COLUMN = "Save the column to translate as plain text, or use `nmt-jax evaluate` to translate and score it."
_UNPACK = "Unpack it, or give it as {input=FILE} under its usual suffix."


@dataclasses.dataclass(frozen=True)
class FileFormat:
    """A format that is not lines of prose."""

    name: str  # As in "FILE is NAME".
    advice: str = _EXTRACT  # What to do if it is refused. `{name=value}` stands for an argument.
    suffixes: tuple[str, ...] = ()
    magic: bytes = b""  # A pattern for the first bytes of a binary format.
    signature: str = ""  # A pattern for the start of the text, which no prose matches.
    hint: str = ""  # If set, a suffix counts only if this pattern is somewhere in the text.
    is_table: bool = False

    @property
    def is_binary(self) -> bool:
        return bool(self.magic)

    @property
    def remedy(self) -> str:
        """`advice`, with its arguments as the caller would write them."""
        return re.sub(r"\{(\w+)=([^{}]+)\}", lambda match: argument(match[1], match[2]), self.advice)


@dataclasses.dataclass(frozen=True)
class DocumentFormat(FileFormat):
    """A format that is translated in place, by its `document_class`."""

    key: str = dataclasses.field(kw_only=True)  # By which a user states it, whatever the file's name.
    class_path: str = dataclasses.field(kw_only=True)  # As in `package.module:Class`.

    @property
    def document_class(self) -> type[Document]:
        """The format's class, imported on first use so that translating plain lines loads no parser."""
        document_class: type[Document] = pkgutil.resolve_name(self.class_path)
        return document_class

    @property
    def remedy(self) -> str:
        return f"Give it alone, as {argument('input', f'FILE{self.suffixes[0]}')}."


def _line(pattern: str) -> str:
    """Returns a pattern for a whole line, with any spaces around it."""
    return rf"[ \t]*+(?:{pattern})[ \t]*+(?:\n|\Z)"


def _xml(roots: str) -> str:
    """Returns a pattern for XML whose root is one of `roots`, but not for a sentence that begins with such a tag."""
    return rf"{_XML_PROLOG}<(?:{roots})(?:\s[^<>]*+)?>[ \t]*+(?:[<\n]|\Z)"


def _zip_with(member: bytes) -> bytes:
    """Returns a pattern for a zip that names `member` near its start."""
    return rb"PK\x03\x04.*?" + member


_XML_PROLOG = r"(?:\s++|<\?[^<>]*+>|(?><!--.*?-->)|<!(?i:doctype)(?:[^<>\[]++|\[[^\]]*+\])*+>)*+"
_PROGRAM_SUFFIXES = (".py", ".js", ".jsx", ".tsx", ".vue", ".php", ".cpp", ".java", ".swift", ".sql", ".rc", ".rpy")
_INLINE_TAGS = "a|b|i|u|s|g|x|p|br|hr|em|strong|span|img|font|sub|sup|ph|seg|doc|range"  # Lines of prose have these.
_HASH_COMMENTS = r"(?:\s++|#[^\n]*+)*+"
_C_COMMENTS = r"(?:\s++|//[^\n]*+|(?>/\*.*?\*/))*+"
_INI_COMMENTS = r"(?:\s++|[#;!][^\n]*+)*+"
_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_JSON_TOKEN = rf"{_STRING}|[-+.\deE]++|true|false|null|NaN|[\[\]{{}}:,]|[ \t]++"
_JSON_LINE = rf'(?:{_JSON_TOKEN})*+(?:\n|//|(?:"(?:[^"\\\n]++|\\.?)*+|[a-z]{{1,4}})?\Z)'  # The head may end in a token.
_JSON_OBJECT_LINE = rf"(?=\{{[ \t]*+{_STRING}[ \t]*+:)(?:{_JSON_TOKEN})*+(?<=[}} \t])(?:\n|\Z)"
_NESTED_KEY = r"[a-z][A-Za-z\d]*+(?:[._-][A-Za-z\d]++)++"  # As in menu.open or save_button.
_YAML_KEY = r"""["']?[a-z_][\w.-]*+["']?:"""
_SETTING = rf"(?:{_NESTED_KEY}[ \t]*+=|[a-z]\w{{2,}}+=)[^\n]*+"
_TIME = r"(?:\d+:)?\d\d:\d\d[,.]\d{1,3}"
_COLUMN_TITLES = "id|key|source|target|src|tgt|trg|text|sentence|translation|label|english|en"
# What may stand before a tab in prose: 1., (a), 1.2, Article 3, Dr. Smith:, a bullet, or an indent.
_CLAUSE_NUMBER = r"(?:[1-9]\d?(?:\.[1-9]\d?)++|(?:[^\W\d_]{1,15}+\.? |§ ?)\d++\.?)(?=\t[^\t\n]*+(?:\n|\Z))"
_LIST_MARK = rf"(?:\(?(?:\w|\d++|[ivx]++)[.)]|(?:\d++\.)++|{_CLAUSE_NUMBER}|[\w. ]{{1,30}}+:|[^\w\s]|)"
_TSV_ROW = rf"(?!{_LIST_MARK}[ ]*+\t)[^\t\n]++\t(?=[^\n]*?\S)[^\n]++(?:\n|\Z)"
_NO_PROSE_SOON = r"(?!(?:[^\n]*+\n){0,20}?(?:[^\t\n]++\n++){5})"  # Prose may open with a short table of contents.
_FENCE = r"(?:```|~~~)"


def _header(delimiter: str) -> str:
    """Returns a pattern for a row of column titles over three rows, or over one if a title is a usual one."""
    word, phrase = r'"?[A-Za-z][\w-]*+"?', r'"?[A-Za-z][\w-]*+(?: [\w()-]++){0,2}+"?'
    usual = rf'"?(?i:{_COLUMN_TITLES})(?:[_ ][\w()-]++)?"?(?:{delimiter}|\n)'
    row = rf"(?=[^\n]*?{delimiter}\S)[^\n]*+(?:\n|\Z)"
    with_usual_title = rf"(?=(?:{phrase}{delimiter})*?{usual}){phrase}(?:{delimiter}{phrase})++\n[^\n]*?{delimiter}"
    return rf"{with_usual_title}|{word}(?:{delimiter}{word})++\n(?:{row}){{3}}"


PO = DocumentFormat(
    "a gettext catalogue",
    suffixes=po.SUFFIXES,
    signature=rf"{_HASH_COMMENTS}(?:msgctxt|msgid)[ \t]*+{_STRING}(?:\s++|{_STRING}|msgid(?:_plural)?)*+msgstr",
    key="po",
    class_path="nmt_jax.documents.po.document:PoDocument",
)
XLIFF = DocumentFormat(
    "XLIFF",
    suffixes=xliff.SUFFIXES,
    signature=_xml(r"(?:\w+:)?xliff"),
    key="xliff",
    class_path="nmt_jax.documents.xliff.document:XliffDocument",
)
TSV = FileFormat(
    "a table of tab-separated values",
    "Take out the column to translate, as `cut -f1` does, or use `nmt-jax evaluate` to translate and score it.",
    (".tsv", ".tab", ".conll", ".conllu"),
    signature=_header(r"\t")
    + rf"|(?:(?:{_TSV_ROW}){{3}}|(?:(?=[^\t\n]++\t[^\t\n]++\t[^\t\n]){_TSV_ROW}){{2}}){_NO_PROSE_SOON}",
    hint=r"\t",
    is_table=True,
)
_XML = FileFormat(
    "XML",
    _CONVERT,
    (".xml", ".svg", ".dita", ".ditamap", ".resx", ".resw", ".xaml", ".plist", ".stringsdict", ".tbx", ".usx", ".fodt"),
    signature=rf"\s*+<(?:\?xml\s|!DOCTYPE\s)[^<>]*+>[ \t]*+(?:[<\n]|\Z)|{_XML_PROLOG}<[\w:]++\s[^<>]*?\bxmlns[:=]"
    rf"|{_XML_PROLOG}<(?!(?:{_INLINE_TAGS})[\s>])[A-Za-z][\w:.-]*+(?:\s[^<>]*+)?(?<!/)>[ \t]*+\n\s*+<[A-Za-z!].*?</",
)


# The first that matches is taken, so a format comes before any that it is a special case of.
FORMATS: tuple[FileFormat, ...] = (
    PO,
    XLIFF,
    # Binary formats.
    DocumentFormat(
        "a Word document (DOCX)",
        suffixes=(".docx", ".docm", ".dotx"),
        magic=_zip_with(rb"word/"),
        key="docx",
        class_path="nmt_jax.documents.markup.docx:DocxDocument",
    ),
    FileFormat("a PowerPoint presentation (PPTX)", _SAVE_AS_TEXT, (".pptx",), _zip_with(rb"ppt/")),
    FileFormat("an Excel workbook (XLSX)", _ONE_COLUMN, (".xlsx", ".xlsm"), _zip_with(rb"xl/"), is_table=True),
    FileFormat("an OpenDocument file (ODT, ODS or ODP)", _SAVE_AS_TEXT, magic=_zip_with(rb"vnd\.oasis\.opendocument")),
    FileFormat("an EPUB book", _SAVE_AS_TEXT, (".epub",), _zip_with(rb"application/epub")),
    FileFormat("a ZIP archive", _UNPACK, magic=rb"PK\x03\x04"),
    FileFormat("an old Office file (DOC, XLS or PPT)", _SAVE_AS_TEXT, magic=rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"),
    FileFormat("a PDF document", _SAVE_AS_TEXT, (".pdf",), rb"%PDF-\d\.\d[ \t]*[\r\n]"),
    FileFormat("a PostScript document", _SAVE_AS_TEXT, magic=rb"%!PS"),
    FileFormat("an RTF document", _SAVE_AS_TEXT, (".rtf",), rb"\{\\rtf\d"),
    FileFormat("a Parquet table", _ONE_COLUMN, (".parquet",), rb"PAR1[\x00-\x08\x15]", is_table=True),
    FileFormat(
        "a compiled gettext catalogue (MO)",
        "Give the PO file that it was made from.",
        magic=rb"\xde\x12\x04\x95|\x95\x04\x12\xde",
    ),
    FileFormat("compressed", _UNPACK, magic=rb"\x1f\x8b\x08|BZh\d1AY&SY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd"),
    FileFormat("an image", _SAVE_AS_TEXT, magic=rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a.{0,8}[\x00-\x08]"),
    # Markup.
    DocumentFormat(
        "HTML",
        suffixes=(".html", ".htm", ".xhtml"),
        signature=r"(?i:\s*+<!doctype html[^<>]*+>[ \t]*+(?:[<\n]|\Z))|"
        + _xml("(?i:html|head|body|div|section|article|table|ul|ol)")
        + r"(?<=\n)|"
        + _xml("(?i:html|head|body)"),
        key="html",
        class_path="nmt_jax.documents.markup.html:HtmlDocument",
    ),
    DocumentFormat(
        "Android string resources (XML)",
        suffixes=(".xml",),
        signature=_xml("resources"),
        hint=r"<resources[\s>]",
        key="android",
        class_path="nmt_jax.documents.resources.android:AndroidDocument",
    ),
    FileFormat("a Qt Linguist file (TS)", _CONVERT, signature=_xml("TS")),
    FileFormat(
        "a translation memory (TMX)",
        "Use `nmt-jax evaluate` to translate and score it, or put its texts in a file with one on each line.",
        (".tmx",),
        signature=_xml("tmx"),
    ),
    FileFormat(
        "a WMT test set (SGML)", "Give it as {input=FILE.sgm}.", signature=_xml("(?i:srcset|refset|tstset|mteval)")
    ),
    _XML,
    # Subtitles.
    DocumentFormat(
        "WebVTT subtitles",
        suffixes=(".vtt",),
        signature=r"WEBVTT(?:[ \t]*+(?:\n|\Z)|[ \t].*?\.\d{3} --> )",
        key="vtt",
        class_path="nmt_jax.documents.subtitles:WebVttDocument",
    ),
    DocumentFormat(
        "SRT subtitles",
        suffixes=(".srt",),
        signature=rf"\s*+(?:{_line(r'[0-9]++')})?{_TIME} *--> *{_TIME}",
        key="srt",
        class_path="nmt_jax.documents.subtitles:SrtDocument",
    ),
    FileFormat("SubStation Alpha subtitles", signature=_line(r"\[Script Info\]")),
    FileFormat("SubViewer subtitles", signature=rf"\s*+{_line(f'{_TIME},{_TIME}')}"),
    FileFormat("LRC lyrics", suffixes=(".lrc",), hint=r"^\[\d+:\d\d"),
    # Data and resources.
    FileFormat(
        "JSON Lines",
        'If each line is like {"source": "Text."}, add {input_format=jsonl}. If not, put the texts one on each line.',
        (".jsonl", ".ndjson"),
        signature=rf"\s*+{_JSON_OBJECT_LINE}",
        is_table=True,
    ),
    FileFormat("a notebook, a String Catalog or JSON5", _CONVERT, (".json5", ".ipynb", ".xcstrings")),
    DocumentFormat(
        "JSON",
        suffixes=(".json", ".jsonc"),
        signature=rf"\s*+(?:[\[{{]{_C_COMMENTS})++(?={_STRING}\s*+[:,]){_JSON_LINE}",
        key="json",
        class_path="nmt_jax.documents.resources.json:JsonDocument",
    ),
    DocumentFormat(
        "a Flutter resource bundle (ARB)",
        suffixes=(".arb",),
        hint=r'\A\s*\{\s*"',
        key="arb",
        class_path="nmt_jax.documents.resources.json:JsonDocument",
    ),
    DocumentFormat(
        "an Apple .strings file",
        suffixes=(".strings",),
        signature=rf"{_C_COMMENTS}{_STRING}\s*+=\s*+{_STRING}\s*+;",
        key="strings",
        class_path="nmt_jax.documents.resources.apple_strings:AppleStringsDocument",
    ),
    FileFormat("Markdown with JSX (MDX)", suffixes=(".mdx",)),
    DocumentFormat(
        "Markdown",
        suffixes=(".md", ".markdown", ".rmd", ".qmd"),
        signature=rf"---\n{_YAML_KEY}(?>.*?\n---\n)\s*+(?!{_YAML_KEY})\S"  # Front matter.
        rf"|(?>(?:.*?\n\n)??(?:```|~~~\w)[\w+-]*+\n).*?\n{_FENCE}(?:\n|\Z)"
        r"|.*?\|\n\|?[ ]?:?-{3,}+:?[ ]?\|"  # The rule under a table's header.
        r"|\s*+#{1,2} \w[^\n]*+\n\n.*?(?:\n#{2,6} \w|\w\]\([\w#./])",  # A title, and later a section or a link.
        hint=rf"^#{{1,6}} \S|^{_FENCE}|^={{3,}}+$|^\||\n\n\S|\w\]\(\S|\*\*\w|\s`[^`\s][^`\n]{{0,200}}`|\A---\n",
        key="markdown",
        class_path="nmt_jax.documents.markup.markdown:MarkdownDocument",
    ),
    FileFormat(
        "YAML",
        _CONVERT,
        (".yaml", ".yml"),
        signature=rf"%YAML \d|{_HASH_COMMENTS}(?:--- *+\n{_HASH_COMMENTS}(?:- )?{_YAML_KEY}\s"
        rf"|(?:{_YAML_KEY} [^\n]++\n++)*+{_YAML_KEY}[ ]*+\n++[ ]++(?:- )?{_YAML_KEY}\s"
        rf"|(?:(?=[\w-]*[._]){_NESTED_KEY}: [^\n]++{_HASH_COMMENTS}){{3}})",
    ),
    FileFormat(
        "a file of keys and values (.properties, INI, TOML or Fluent)",
        _CONVERT,
        (".properties", ".ini", ".toml", ".ftl"),
        signature=rf"{_INI_COMMENTS}(?:\[[a-z][\w.-]*+\]\n{_INI_COMMENTS}[\w.-]{{2,}}+[ \t]*+="
        rf"|\[[A-Z][\w .-]*+\]\n{_INI_COMMENTS}\w{{3,}}+=|(?:{_SETTING}{_INI_COMMENTS}){{2}})",
    ),
    # Other documents.
    FileFormat(
        "a book of USFM",
        "Use `nmt-jax build` to draft books, or put its verses in a file with one on each line.",
        (".usfm", ".sfm"),
        signature=r"\s*+\\(?:id \w[^\n]*+\s++\\|id [A-Z\d]{3}\b|c \d++\s++\\|v \d++ [^\n]*+\n\\)",
    ),
    FileFormat(
        "LaTeX",
        suffixes=(".tex",),
        signature=r"(?:\s++|%[^\n]*+)*+\\documentclass(?:\[[^\]]*+\])?\{[\w-]++\}\s*+[\\%]",
        hint=r"\\[a-z]{2,20}\{",
    ),
    FileFormat("reStructuredText", suffixes=(".rst",), hint=r"^(?:={3,}+|-{3,}+|~{3,}+)$|^\.\. |``"),
    FileFormat("AsciiDoc", suffixes=(".adoc", ".asciidoc")),
    FileFormat("an iCalendar or a vCard file", suffixes=(".ics", ".vcf"), signature=_line("BEGIN:V(?:CALENDAR|CARD)")),
    FileFormat("an e-mail message", suffixes=(".eml",), hint=r"^(?:From|Subject|MIME-Version): "),
    FileFormat("an Org document", suffixes=(".org",), hint=r"^#\+[A-Za-z_]+:|\A\*+ \w"),
    FileFormat("a program", _CONVERT, _PROGRAM_SUFFIXES, signature=r"#! ?/\w|<\?php\s*\n"),
    FileFormat("a program", _CONVERT, (".c", ".h", ".cs", ".go", ".rs", ".kt"), hint=r"\)\s*+\{ *+$|^#include |\);$"),
    FileFormat("a program", _CONVERT, (".ts",), hint=r"^(?:export (?:default|const) |import [^\n]{1,200} from ['\"])"),
    # Tables.
    TSV,
    FileFormat(
        "a CSV table",
        _ONE_COLUMN,
        (".csv", ".psv"),
        signature="|".join([_header(","), _header(";"), r'(?:(?:\d++,)?"[^\n]*?"[,;]"[^\n]*+(?<=")(?:\n|\Z)){2}']),
        is_table=True,
    ),
)
DOCUMENT_FORMATS = {known.key: known for known in FORMATS if isinstance(known, DocumentFormat)}


def recognise(name: str, head: bytes, encoding: str = "utf-8") -> FileFormat | None:
    """Returns the format of the file `name`, which begins with `head`, or None if it may be prose."""
    text = _decode_head(head[:HEAD_BYTES], encoding)
    suffix = paths.plain_name(name).suffix
    by_name = _first(lambda known: suffix in known.suffixes and bool(re.search(known.hint, text, re.MULTILINE)))
    by_content = _first(lambda known: bool(known.magic and re.match(known.magic, head, re.DOTALL))) or _first(
        lambda known: bool(known.signature and re.match(known.signature, text, re.DOTALL))
    )
    if by_content and (by_name in (None, _XML) or by_content in (PO, XLIFF)):
        return by_content
    return by_name


def format_for_name(name: str) -> DocumentFormat | None:
    """Returns the format to translate the file `name` in, if its suffix alone settles that."""
    suffix = paths.plain_name(name).suffix
    return next((known for known in DOCUMENT_FORMATS.values() if suffix in known.suffixes and not known.hint), None)


def _first(matches: Callable[[FileFormat], bool]) -> FileFormat | None:
    return next(filter(matches, FORMATS), None)


def _decode_head(head: bytes, encoding: str) -> str:
    """Decodes leniently, with LF line ends. The reader of lines is what reports a wrong byte or encoding."""
    text, _ = webencodings.decode(head, webencodings.lookup(encoding) or webencodings.UTF8, errors="replace")
    return re.sub(r"\r\n?", "\n", text)
