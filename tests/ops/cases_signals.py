import numpy as np
import tensorflow as tf
from op_case import case, cases


def parts(z):
    return tf.math.real(z), tf.math.imag(z)


def complex_transform(r, op):
    return lambda x, y: parts(op(tf.complex(x, y))), *r.floats(2, 2, *r.shape(3, 2, 8))


def real_transform(r, forward, inverse, axes):
    lengths, longer = r.shape(axes, 2, 9), r.shape(axes, 2, 9)
    return lambda x: (parts(z := forward(x, lengths)), inverse(z, lengths), inverse(z, longer)), r.floats(
        2, 5, 4, 6
    )


cases(
    {"atol": 2e-4},
    fft=lambda r: complex_transform(r, tf.signal.fft),
    ifft=lambda r: complex_transform(r, tf.signal.ifft),
    fft2d=lambda r: complex_transform(r, tf.signal.fft2d),
    ifft3d=lambda r: complex_transform(r, tf.signal.ifft3d),
    rfft=lambda r: real_transform(r, tf.signal.rfft, tf.signal.irfft, 1),
    rfft2d=lambda r: real_transform(r, tf.signal.rfft2d, tf.signal.irfft2d, 2),
)


@case(atol=2e-4, draws=3)
def stft(r):
    length, step = r.pick(32, 40, 400), r.pick(10, 16)

    def function(x):
        z = tf.signal.stft(x, length, step, fft_length, pad_end=pad_end)
        return parts(z), tf.abs(z), tf.signal.inverse_stft(z, length, step, fft_length)

    fft_length, pad_end = r.pick(None, length), r.flag()
    return function, r.floats(2, 900)


@case
def complex_arithmetic(r):
    def function(x, y):
        z, w = tf.complex(x, y), tf.cast(y, tf.complex64) + np.complex64(1 + 2j)
        mixed = tf.concat([z * w, z / w, tf.exp(z), tf.math.conj(z) - w], 0)[::2]
        return parts(tf.transpose(mixed)), tf.math.angle(z), tf.abs(z), tf.shape(z)

    return function, r.floats(3, 4), r.floats(3, 4)


@case(atol=2e-4)
def speech_features(r):
    size, squared = r.pick(400, 256), r.flag()

    def function(x, rate):
        power = tf.raw_ops.AudioSpectrogram(input=x, window_size=size, stride=160, magnitude_squared=squared)
        return power, tf.raw_ops.Mfcc(spectrogram=power, sample_rate=rate, filterbank_channel_count=20)

    return function, r.between(-1, 1, 1000, 2), np.int32(16000)
