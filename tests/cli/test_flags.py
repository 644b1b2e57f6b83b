import pytest

from simreal_jax.cli.flags import with_flags


@pytest.mark.parametrize(
    ("argument", "flag"),
    [
        ("`infer`", "--infer"),
        ("`process_id`", "--process-id"),
        ("`parameters='Re=100'`", "--parameter Re=100"),
        ("`force=True`", "--force"),
        ("`my_column`", "`my_column`"),
    ],
)
def test_an_argument_becomes_a_flag_if_some_command_has_it(argument, flag):
    assert with_flags(f"Add {argument}.") == f"Add {flag}."
