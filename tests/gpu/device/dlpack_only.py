class DLPackOnly:
    """Hides that a tensor is torch's, so that Muster takes it as it takes CuPy's or JAX's."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__
