# What the demo's script calls. `./dev demo` installs it into .env/demo.
name: mlctl-demo
channels:
  - conda-forge
dependencies:
  - curl=8
  - gawk=5
  - gdb=18 # Takes the core file where the host sends them elsewhere.
