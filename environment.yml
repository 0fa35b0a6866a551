# What mlctl needs to build and run. `./dev` installs it into .env/build.
name: mlctl
channels:
  - conda-forge
dependencies:
  - gxx_linux-64=14
  - sysroot_linux-64=2.28 # The oldest glibc that the binary runs on.
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - mold=2.40
  - pkg-config=0.29
  - catch2=3.16
  - cli11=2.7
  - elfutils=0.194
  - fmt=12.2
  - libboost-headers=1.91
  - libgrpc=1.83
  - libhwy=1.4
  - libprotobuf=7.35
  - libunwind=1.8
  - nlohmann_json=3.12
  - onednn=3.13=*omp*
  - onnxruntime-cpp=1.24.2=*cpu* # Unpinned, the solver takes a 210 MB CUDA build.
  - simdjson=4.6
  - xxhash=0.8
