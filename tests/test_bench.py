from bench.__main__ import write_into


def test_printed_tables_replace_those_with_their_heading(tmp_path):
    def table(head, cell):
        return f"| {head} |\n| --- |\n| {cell} |\n"

    page = tmp_path / "page.md"
    page.write_text("Text.\n\n" + "\n".join(table(head, 0) for head in "aba"))
    write_into([page], "\n".join([table("a", 1), table("c", 2), table("a", 3)]))
    assert page.read_text() == "Text.\n\n" + "\n".join(map(table, "aba", [1, 0, 3]))
