"""Small XLIFF files in the form that each tool gives them."""

import io
import zipfile

VERSION1 = 'xmlns="urn:oasis:names:tc:xliff:document:1.2"'


def version1(*units, namespace="", header=""):
    """Each unit is on a line of its own, from line 2."""
    file = '<file original="a" source-language="en" target-language="de">'
    start = f'<xliff version="1.2" {VERSION1}{namespace}>{file}<header>{header}</header><body>'
    return "\n".join([start, *units, "</body></file></xliff>"])


def version2(*units):
    start = '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" trgLang="de"><file id="f">'
    return "\n".join([start, *units, "</file></xliff>"])


def trados(*units, header=""):
    return version1(*units, namespace=' xmlns:sdl="http://sdl.com/FileTypes/SdlXliff/1.0"', header=header)


def memoq(*units):
    return version1(*units, namespace=' xmlns:mq="MQXliff"')


def phrase(*units):
    return version1(*units, namespace=' xmlns:m="http://www.memsource.com/mxlf/2.0"')


def unit(source, target=None, attributes="", after=""):
    target = "" if target is None else f"<target>{target}</target>"
    return f"<{f'trans-unit {attributes}'.strip()}><source>{source}</source>{target}{after}</trans-unit>"


def seg(mid, content):
    return f'<mrk mtype="seg" mid="{mid}">{content}</mrk>'


def trados_unit(*segments, unit_id="u", state=""):
    """Each segment is its source, its target and the attributes of its status."""
    sources, targets = (" ".join(seg(mid, row[side]) for mid, row in enumerate(segments, 1)) for side in (0, 1))
    statuses = "".join(f"""<{f'sdl:seg id="{mid}" {row[2]}'.strip()}/>""" for mid, row in enumerate(segments, 1))
    after = (
        f"<seg-source>{sources}</seg-source><target{state}>{targets}</target><sdl:seg-defs>{statuses}</sdl:seg-defs>"
    )
    return unit(" ".join(row[0] for row in segments), None, f'id="{unit_id}"', after)


def memoq_zip(document):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("document.mqxliff", document)
        archive.writestr("skeleton.xml", "<skeleton/>")
    return buffer.getvalue()
