mlctl_proto_library(mlctl_serve_proto api/inference.proto)

add_library(mlctl_serve STATIC
  api/grpc_front.cpp api/http_front.cpp api/inference.cpp api/instances.cpp api/json_tensors.cpp api/routes.cpp
  batching/batch_queue.cpp batching/scheduler.cpp
  worker/batch_probe.cpp worker/channel.cpp worker/onnx_backend.cpp worker/trained_backend.cpp worker/worker_main.cpp
  predict.cpp served_model.cpp server.cpp signature.cpp tensor.cpp)
target_link_libraries(mlctl_serve PUBLIC mlctl_diag PRIVATE mlctl_serve_proto onnxruntime::onnxruntime)
mlctl_precompile(mlctl_serve)
