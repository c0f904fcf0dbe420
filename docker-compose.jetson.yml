# docker compose -f docker-compose.yml -f docker-compose.jetson.yml up
services:
  tensorgate:
    image: tensorgate:jetson
    build:
      target: jetson
    runtime: nvidia
    environment:
      NVIDIA_VISIBLE_DEVICES: all
    # The host's groups `video` and `render` own the GPU's devices. Only the first has a fixed id.
    group_add:
      - "44"
      - ${RENDER_GID:?set it to the id that `getent group render` prints}
