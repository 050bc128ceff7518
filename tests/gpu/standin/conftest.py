"""Arrays on the stand-in's GPUs, which offer themselves through DLPack as torch and CuPy do."""

import contextlib
import ctypes
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_void_p

import numpy as np
import pytest

from harness import BUILD

STANDIN = BUILD / "tests" / "standin" / "libcuda.so.1"
CUDA = 2
NON_BLOCKING = 1
TENSOR_NAME = b"dltensor"

GPUS = {}
EXPORTED = {}  # the array that each capsule keeps alive, by the capsule's address

driver = ctypes.CDLL(str(STANDIN), ctypes.RTLD_GLOBAL)
driver.standin_calls.restype = c_size_t
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


@ctypes.PYFUNCTYPE(None, c_void_p)
def forget_export(capsule):
    EXPORTED.pop(capsule, None)


def call_driver(name, *arguments):
    assert getattr(driver, name)(*arguments) == 0


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_size_t),
    )


class DLManagedTensor(ctypes.Structure):
    _fields_ = (("tensor", DLTensor), ("manager", c_void_p), ("deleter", c_void_p))


class Gpu:
    """One GPU, with a current stream. Its context is current only inside its methods."""

    def __init__(self, ordinal):
        self.ordinal, self.context, self.stream = ordinal, c_void_p(), c_void_p()
        call_driver("cuInit", 0)
        call_driver("cuDevicePrimaryCtxRetain", byref(self.context), ordinal)

    @contextlib.contextmanager
    def current(self):
        call_driver("cuCtxPushCurrent_v2", self.context)
        try:
            yield
        finally:
            call_driver("cuCtxPopCurrent_v2", byref(c_void_p()))

    def count_calls(self):
        """How many calls this thread has made to the driver."""
        return driver.standin_calls()

    def call_in_context(self, name, *arguments):
        with self.current():
            status = getattr(driver, name)(*arguments)
        assert status == 0 or name.startswith("standin")

    def use_side_stream(self):
        self.call_in_context("cuStreamCreate", byref(self.stream), NON_BLOCKING)

    def tensor(self, values, view=lambda whole: whole):
        return Tensor(self, values, view)

    def dlpack_array(self, values, view=lambda whole: whole):
        return DLPackArray(self, values, view)


class DLPackArray:
    """A GPU array that has only __dlpack__, as CuPy's has."""

    def __init__(self, gpu, values, view):
        self.gpu, self.address, whole = gpu, c_void_p(), np.array(values)
        gpu.call_in_context("cuMemAlloc_v2", byref(self.address), c_size_t(whole.nbytes))
        self.write(whole)
        part = view(whole)
        sizes = c_int64 * part.ndim
        described = DLTensor(
            *(self.address, (CUDA, gpu.ordinal), part.ndim),
            *({"i": 0, "u": 1, "f": 2, "b": 6}[part.dtype.kind], 8 * part.itemsize, 1),
            sizes(*part.shape),
            sizes(*(stride // part.itemsize for stride in part.strides)),
            part.ctypes.data - whole.ctypes.data,
        )
        self.managed = DLManagedTensor(described)

    def write(self, array):
        source, size = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        self.gpu.call_in_context(
            "cuMemcpyHtoDAsync_v2", self.address, source, size, self.gpu.stream
        )

    def __dlpack_device__(self):
        return CUDA, self.gpu.ordinal

    def __dlpack__(self, stream):
        assert stream == 1
        assert not self.gpu.stream, "only the default stream needs no waiting for"
        capsule = new_capsule(ctypes.addressof(self.managed), TENSOR_NAME, forget_export)
        EXPORTED[id(capsule)] = self
        return capsule


@ctypes.PYFUNCTYPE(c_int32, ctypes.py_object, POINTER(DLTensor))
def borrow_tensor(tensor, out):
    out[0] = tensor.managed.tensor
    return 0


@ctypes.PYFUNCTYPE(c_int32, c_int32, c_int32, POINTER(c_void_p))
def current_stream(_, ordinal, out):
    out[0] = GPUS[ordinal].stream
    return 0


class ExchangeApi(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("unused", c_void_p * 4),
        ("borrow_tensor", type(borrow_tensor)),
        ("current_stream", type(current_stream)),
    )


API = ExchangeApi((1, 3), (), borrow_tensor, current_stream)
API_NAME = b"dlpack_exchange_api"


class Tensor(DLPackArray):
    """A GPU array that also has DLPack's C exchange table, as torch's tensors have."""

    __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(API), API_NAME, None)


# A capsule may be freed as the interpreter exits, after this module has been.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(forget_export))


@pytest.fixture
def gpus():
    GPUS.update({0: Gpu(0), 1: Gpu(1)})
    return GPUS


@pytest.fixture
def gpu(gpus):
    return gpus[0]
