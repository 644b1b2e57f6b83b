import csv
import io

from simreal_jax.evaluation.csv_file import csv_text


def test_text_stays_text_and_numbers_stay_numbers():
    names = ["=1+1", "+a", "-a", "@a", "\t=a", 'a,"b"\r\n=é']
    text = csv_text(["=run", "r2", "ke"], [(name, -0.5, None) for name in names])
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    assert header == ["'=run", "r2", "ke"]
    assert [row[0] for row in rows] == ["'=1+1", "'+a", "'-a", "'@a", "'\t=a", names[-1]]
    assert all(row[1:] == ["-0.5", ""] for row in rows)
