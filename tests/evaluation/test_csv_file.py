import csv

from simreal_jax.evaluation.csv_file import write_csv


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    names = ["=1+1", "+a", "-a", "@a", "\t=a", 'a,"b"\r\n=é']
    write_csv(tmp_path / "x.csv", ["=run", "r2", "ke"], [(name, -0.5, None) for name in names])
    with (tmp_path / "x.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=run", "r2", "ke"]
    assert [row[0] for row in rows] == ["'=1+1", "'+a", "'-a", "'@a", "'\t=a", names[-1]]
    assert all(row[1:] == ["-0.5", ""] for row in rows)
