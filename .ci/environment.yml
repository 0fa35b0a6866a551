# Linters. `./dev lint` installs it into .env/lint.
name: mlctl-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-22=22.1
  - clang-tools=22.1
  - mypy=2.3
  - ruff=0.16
  - shellcheck=0.11
