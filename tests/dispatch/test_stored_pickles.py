"""Pickles that users may have kept. Every later release must open them: add to these, and never make them again."""

import base64
import pickle

import numpy as np
from helpers import assert_same, f32

import stridewise as sw
from stridewise.onnx import InferenceSession
from stridewise.primitives import pickles

X = f32([[1, 10]])
WEIGHTS = sw.Quantized(np.int8([[1, 2], [3, -4]]), f32([1, 2]), 1, axis=1)
"""X times these is [[20, -98]]."""


def opened(kind):
    return pickle.loads(base64.b64decode(FORMAT_1[kind]))


def test_every_kind_is_here():
    assert FORMAT_1.keys() == pickles._MAKERS.keys()


def test_the_functions_that_were_beside_the_options():
    assert pickle.loads(b"cstridewise.onnx.options\nget_device\n.")() == "CPU"
    assert pickle.loads(b"cstridewise.onnx.options\nget_available_providers\n.")() == ["CPUExecutionProvider"]


def test_a_descriptor():
    assert opened("descriptor") == sw.MemoryDesc((2, 3), "int16", (1, -4))


def test_a_constant():
    constant = opened("constant")
    assert sw.constant(constant) is constant
    assert sw.MemoryDesc.of(constant) == sw.MemoryDesc((2, 2, 2), "int8", (1, 4, 2))
    assert np.asarray(constant).tolist() == [[[0, 2], [4, 6]], [[1, 3], [5, 7]]]


def test_a_quantized_tensor(reference_only):
    assert_same(sw.matmul(X, opened("quantized tensor")), f32([[20, -98]]))


def test_a_post_op(reference_only):
    """Subtracts the result from [1, 2]."""
    assert_same(sw.add(X, X, post_ops=[opened("post-op")]), f32([[-1, -18]]))


def test_a_prepared_primitive(reference_only):
    """A gemm with alpha 2 that adds [1, 2], clips at -50 and stores int16."""
    assert_same(opened("prepared primitive")(X, WEIGHTS), np.int16([[41, -50]]))


def test_a_compiled_graph(reference_only):
    """A product with WEIGHTS that adds 1 and clips at -50, and an ONNX Transpose of the input."""
    product, transposed = opened("compiled graph")(X)
    assert_same(product, f32([[21, -50]]))
    assert_same(transposed, X.T)


def test_a_compiled_function(reference_only):
    """Of np.cumsum."""
    assert_same(opened("compiled function")(X), f32([1, 11]))


def test_a_graph_with_numpy_calls(reference_only):
    """(x[:, ::-1] * [1, 2]).sum(axis=1)"""
    assert_same(pickle.loads(base64.b64decode(GRAPH_WITH_NUMPY_CALLS))(X), f32([12]))


def test_a_session(reference_only):
    """A MatMul with [[1, 2], [3, -4]], and a Relu."""
    assert_same(opened("session").run(["y"], {"x": X})[0], f32([[31, 0]]))


def test_what_a_subclass_of_a_session_stores(reference_only):
    session = object.__new__(InferenceSession)
    session._sess = opened("session's runner")
    assert_same(session.run(["y"], {"x": X})[0], f32([[31, 0]]))


FORMAT_1 = {
    "descriptor": (
        b"gASVhwAAAAAAAACMHXN0cmlkZXdpc2UucHJpbWl0aXZlcy5waWNrbGVzlIwHcmVzdG9yZZSTlEsBjApkZXNjcmlwdG9ylEsCSwOGlIwFbnVt"
        b"cHmUjAVkdHlwZZSTlIwCaTKUiYiHlFKUKEsDjAE8lE5OTkr/////Sv////9LAHSUYksBSvz///+GlIeUh5RSlC4="
    ),
    "constant": (
        b"gASV3gAAAAAAAACMHXN0cmlkZXdpc2UucHJpbWl0aXZlcy5waWNrbGVzlIwHcmVzdG9yZZSTlEsBjAhjb25zdGFudJSMFm51bXB5Ll9jb3Jl"
        b"Lm11bHRpYXJyYXmUjAxfcmVjb25zdHJ1Y3SUk5SMBW51bXB5lIwHbmRhcnJheZSTlEsAhZRDAWKUh5RSlChLAUsCSwJLAoeUaAeMBWR0eXBl"
        b"lJOUjAJpMZSJiIeUUpQoSwOMAXyUTk5OSv////9K/////0sAdJRiiUMIAAECAwQFBgeUdJRiXZQoSwJLAEsBZYaUh5RSlC4="
    ),
    "quantized tensor": (
        b"gASVkAEAAAAAAACMHXN0cmlkZXdpc2UucHJpbWl0aXZlcy5waWNrbGVzlIwHcmVzdG9yZZSTlEsBjBBxdWFudGl6ZWQgdGVuc29ylChoAksB"
        b"jAhjb25zdGFudJSMFm51bXB5Ll9jb3JlLm11bHRpYXJyYXmUjAxfcmVjb25zdHJ1Y3SUk5SMBW51bXB5lIwHbmRhcnJheZSTlEsAhZRDAWKU"
        b"h5RSlChLAUsCSwKGlGgIjAVkdHlwZZSTlIwCaTGUiYiHlFKUKEsDjAF8lE5OTkr/////Sv////9LAHSUYolDBAECA/yUdJRiXZQoSwBLAWWG"
        b"lIeUUpRoAksBaARoB2gKSwCFlGgMh5RSlChLAUsBSwKGlGgRjAJmNJSJiIeUUpQoSwOMATyUTk5OSv////9K/////0sAdJRiiUMIAACAPwAA"
        b"AECUdJRiXZQoSwBLAWWGlIeUUpRoAksBaARoB2gKSwCFlGgMh5RSlChLAUsBSwGGlGgUiUMBAZR0lGJdlChLAEsBZYaUh5RSlIaUSwFOSwh0"
        b"lIeUUpQu"
    ),
    "post-op": (
        b"gASV3QAAAAAAAACMHXN0cmlkZXdpc2UucHJpbWl0aXZlcy5waWNrbGVzlIwHcmVzdG9yZZSTlEsBjAdwb3N0LW9wlCiMCHN1YnRyYWN0lIgp"
        b"jBZudW1weS5fY29yZS5tdWx0aWFycmF5lIwMX3JlY29uc3RydWN0lJOUjAVudW1weZSMB25kYXJyYXmUk5RLAIWUQwFilIeUUpQoSwFLAoWU"
        b"aAiMBWR0eXBllJOUjAJmNJSJiIeUUpQoSwOMATyUTk5OSv////9K/////0sAdJRiiUMIAACAPwAAAECUdJRidJSHlFKULg=="
    ),
    "prepared primitive": (
        b"gASVtgIAAAAAAACMHXN0cmlkZXdpc2UucHJpbWl0aXZlcy5waWNrbGVzlIwHcmVzdG9yZZSTlEsBjBJwcmVwYXJlZCBwcmltaXRpdmWUfZQo"
        b"jAhmdW5jdGlvbpSMBGdlbW2UjAphdHRyaWJ1dGVzlH2UKIwFYWxwaGGUSwKMBGJldGGURz/wAAAAAAAAjAd0cmFuc19hlImMB3RyYW5zX2KU"
        b"iYwJb3V0X2R0eXBllIwFbnVtcHmUjAVkdHlwZZSTlIwCaTKUiYiHlFKUKEsDjAE8lE5OTkr/////Sv////9LAHSUYowJb3V0X3NjYWxllE6M"
        b"Dm91dF96ZXJvX3BvaW50lEsAdYwHdGVuc29yc5RdlCiMAWGUjAFilGWMCHBvc3Rfb3BzlF2UKIwDYWRklIkph5SMBGNsaXCUiUrO////ToaU"
        b"h5RljAhvcGVyYW5kc5RdlChoAksBjApkZXNjcmlwdG9ylEsBSwKGlGgQjAJmNJSJiIeUUpQoSwNoFE5OTkr/////Sv////9LAHSUYksCSwGG"
        b"lIeUh5RSlIlOh5RoAksBaCVLAksChpRoEIwCaTGUiYiHlFKUKEsDjAF8lE5OTkr/////Sv////9LAHSUYksCSwGGlIeUh5RSlIlOh5RoAksB"
        b"aCVLAUsChpRoKUsCSwGGlIeUh5RSlIlOh5RoAksBaCVLAUsBhpRoM0sBSwGGlIeUh5RSlIlOh5RoAksBaCVLAoWUaClLAYWUh5SHlFKUiU6H"
        b"lGWMA291dJROjAlxdWFudGl6ZWSUXZQoTihLAU5LCIh0lGV1XZSMFm51bXB5Ll9jb3JlLm11bHRpYXJyYXmUjAxfcmVjb25zdHJ1Y3SUk5Ro"
        b"DowHbmRhcnJheZSTlEsAhZRDAWKUh5RSlChLAUsChZRoKYlDCAAAgD8AAABAlHSUYmGGlIeUUpQu"
    ),
    "compiled graph": (
        b"gASVlgIAAAAAAACMHXN0cmlkZXdpc2UucHJpbWl0aXZlcy5waWNrbGVzlIwHcmVzdG9yZZSTlEsBjA5jb21waWxlZCBncmFwaJQoXZSMB2lu"
        b"cHV0IDCUjAVudW1weZSMBWR0eXBllJOUjAJmNJSJiIeUUpQoSwOMATyUTk5OSv////9K/////0sAdJRijARyb3dzlEsChpSHlGGMCG1hdG11"
        b"bF8wlIwLVHJhbnNwb3NlXzGUhpRdlCgoaBGMCXN3Lm1hdG11bJQoaAWMCHdlaWdodCAwlIwId2VpZ2h0IDGUjAh3ZWlnaHQgMpR0lGgRhZR9"
        b"lCiMCWFyZ3VtZW50c5R9lCiMCW91dF9kdHlwZZROjAlvdXRfc2NhbGWUTowOb3V0X3plcm9fcG9pbnSUSwB1jAdwcmVzZW50lIiIiYeUjAdu"
        b"dW1iZXJzlH2USwRLAXOMCHBvc3Rfb3BzlF2UKIwDYWRklIkph5SMBGNsaXCUiUrO////ToaUh5RljAdzY2hlbWVzlF2UKE4oSwFOSwiIdJRl"
        b"dUsddJQoaBKMCVRyYW5zcG9zZZRoBYWUaBKFlH2UjARwZXJtlF2UKEsBSwBlc0sddJRlfZQoaBaMFm51bXB5Ll9jb3JlLm11bHRpYXJyYXmU"
        b"jAxfcmVjb25zdHJ1Y3SUk5RoBowHbmRhcnJheZSTlEsAhZRDAWKUh5RSlChLAUsCSwKGlGgIjAJpMZSJiIeUUpQoSwOMAXyUTk5OSv////9K"
        b"/////0sAdJRiiUMEAQID/JR0lGJoF2g6aDxLAIWUaD6HlFKUKEsBSwFLAoaUaAuJQwgAAIA/AAAAQJR0lGJoGGg6aDxLAIWUaD6HlFKUKEsB"
        b"SwFLAYaUaESJQwEBlHSUYnWJdJSHlFKULg=="
    ),
    "compiled function": (
        b"gASVXAAAAAAAAACMHXN0cmlkZXdpc2UucHJpbWl0aXZlcy5waWNrbGVzlIwHcmVzdG9yZZSTlEsBjBFjb21waWxlZCBmdW5jdGlvbpSMBW51"
        b"bXB5lIwGY3Vtc3VtlJOUhZSHlFKULg=="
    ),
    "session": (
        b"gASVSwEAAAAAAACMHXN0cmlkZXdpc2UucHJpbWl0aXZlcy5waWNrbGVzlIwHcmVzdG9yZZSTlEsBjAdzZXNzaW9ulChDYggIOlgKEQoBeAoB"
        b"dxIBcCIGTWF0TXVsCgwKAXASAXkiBFJlbHUSAWdSAFoXCgF4EhIKEAgBEgwKBhIEcm93cwoCCAJiFwoBeRISChAIARIMCgYSBHJvd3MKAggC"
        b"QgQKABARlH2UjAF3lIwWbnVtcHkuX2NvcmUubXVsdGlhcnJheZSMDF9yZWNvbnN0cnVjdJSTlIwFbnVtcHmUjAduZGFycmF5lJOUSwCFlEMB"
        b"YpSHlFKUKEsBSwJLAoaUaAqMBWR0eXBllJOUjAJmNJSJiIeUUpQoSwOMATyUTk5OSv////9K/////0sAdJRiiUMQAACAPwAAAEAAAEBAAACA"
        b"wJR0lGJzSwBLY4h0lIeUUpQu"
    ),
    "session's runner": (
        b"gASVVAEAAAAAAACMHXN0cmlkZXdpc2UucHJpbWl0aXZlcy5waWNrbGVzlIwHcmVzdG9yZZSTlEsBjBBzZXNzaW9uJ3MgcnVubmVylChDYggI"
        b"OlgKEQoBeAoBdxIBcCIGTWF0TXVsCgwKAXASAXkiBFJlbHUSAWdSAFoXCgF4EhIKEAgBEgwKBhIEcm93cwoCCAJiFwoBeRISChAIARIMCgYS"
        b"BHJvd3MKAggCQgQKABARlH2UjAF3lIwWbnVtcHkuX2NvcmUubXVsdGlhcnJheZSMDF9yZWNvbnN0cnVjdJSTlIwFbnVtcHmUjAduZGFycmF5"
        b"lJOUSwCFlEMBYpSHlFKUKEsBSwJLAoaUaAqMBWR0eXBllJOUjAJmNJSJiIeUUpQoSwOMATyUTk5OSv////9K/////0sAdJRiiUMQAACAPwAA"
        b"AEAAAEBAAACAwJR0lGJzSwBLY4h0lIeUUpQu"
    ),
}

GRAPH_WITH_NUMPY_CALLS = (
    b"gASVCAIAAAAAAACMHXN0cmlkZXdpc2UucHJpbWl0aXZlcy5waWNrbGVzlIwHcmVzdG9yZZSTlEsBjA5jb21waWxlZCBncmFwaJQoXZSMB2lu"
    b"cHV0IDCUjAVudW1weZSMBWR0eXBllJOUjAJmNJSJiIeUUpQoSwOMATyUTk5OSv////9K/////0sAdJRijAFulEsChpSHlGGMBXN1bV8ylIWU"
    b"XZQoKIwJZ2V0aXRlbV8wlIwIc3cubnVtcHmUaAWFlGgUhZR9lCiMCGZ1bmN0aW9ulIwQb3BlcmF0b3IuZ2V0aXRlbZSMBGFyZ3OUaAaMB25k"
    b"YXJyYXmUk5SMCGJ1aWx0aW5zlIwFc2xpY2WUk5ROTk6HlFKUaCBOTkr/////h5RSlIaUhpSMBmt3YXJnc5R9lHVLHXSUKIwKbXVsdGlwbHlf"
    b"MZRoFWgUjAh3ZWlnaHQgMJSGlGgqhZR9lChoGYwIbXVsdGlwbHmUaBtoHWgdhpRoJ32UdUsddJQoaBFoFWgqhZRoEYWUfZQoaBmMC25kYXJy"
    b"YXkuc3VtlGgbaB2FlGgnfZSMBGF4aXOUSwFzdUsddJRlfZRoK4wWbnVtcHkuX2NvcmUubXVsdGlhcnJheZSMDF9yZWNvbnN0cnVjdJSTlGgd"
    b"SwCFlEMBYpSHlFKUKEsBSwKFlGgLiUMIAACAPwAAAECUdJRic4h0lIeUUpQu"
)
