# Gives a script `uv`, which can make an environment for any Python on this machine.

if [[ ! -x .venv-uv/bin/uv ]]; then
    python3 -m venv --clear .venv-uv
    .venv-uv/bin/pip install --quiet uv
fi

uv() { .venv-uv/bin/uv "$@"; }

# pyenv hides every interpreter that is not selected.
if command -v pyenv >/dev/null; then
    PYENV_VERSION=$(pyenv versions --bare | paste -sd:)
    export PYENV_VERSION
fi
