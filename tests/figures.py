"""Read what a figure says, from its SVG file."""

from xml.etree import ElementTree


def words_of(svg):
    """Every line of text in the figure: titles, labels, ticks and legends."""
    texts = ElementTree.parse(svg).iterfind(".//{http://www.w3.org/2000/svg}text")
    return {"".join(text.itertext()) for text in texts}
