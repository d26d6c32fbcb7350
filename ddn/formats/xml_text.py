"""XML from a file that may be hostile, with the line of each element."""

from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from ddn.errors import DDNError, ModelError, TooLargeError
from ddn.files import MOST_FILE_BYTES, PathLike, read_bytes

MOST_ELEMENTS = 1_000_000


def parse_xml(path: PathLike, most_bytes: int = MOST_FILE_BYTES) -> tuple[Element, dict[Element, int]]:
    """The root, and the line on which each element begins."""
    lines: dict[Element, int] = {}

    def element(tag: str, attributes: dict[str, str]) -> Element:
        if len(lines) == MOST_ELEMENTS:
            raise TooLargeError(f"{path} is over the limit of {MOST_ELEMENTS:,} XML elements")
        made = Element(tag.rpartition("}")[2], attributes)
        lines[made] = parser.parser.CurrentLineNumber
        return made

    parser = DefusedXMLParser(target=TreeBuilder(element_factory=element))
    try:
        parser.feed(read_bytes(path, most_bytes))
        return parser.close(), lines
    except DDNError:
        raise
    except DefusedXmlException:
        raise ModelError(f"{path}: XML entities are not read; write their text out") from None
    except (ParseError, LookupError, ValueError) as error:  # the last two are for unusable encodings
        raise ModelError(f"{path}: this is not valid XML: {error}") from None


def only_child(parent: Element, tag: str) -> Element:
    found = parent.findall(tag)
    if len(found) != 1:
        raise ModelError(f"<{parent.tag}> needs one <{tag}>, and has {len(found)}")
    return found[0]
