# Gives a script `uv`, which can make an environment for any Python on this machine.

if [[ ! -x .venv-uv/bin/uv ]]; then
    python3 -m venv --clear .venv-uv
    .venv-uv/bin/pip install --quiet uv
fi

# pyenv hides every interpreter that is not selected. Only uv may see them all, or `python3`
# would become the oldest.
uv() { PYENV_VERSION=$(pyenv versions --bare 2>/dev/null | paste -sd:) .venv-uv/bin/uv "$@"; }
