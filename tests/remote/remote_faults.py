"""Callbacks that go wrong on a worker, which imports this module and not the tests."""

import os
import time

import keras
import remote_cases as cases


def assassin(folder, mid_checkpoint=True):
    """Kills its process once in the middle of an epoch, and once while an epoch's state is being sent."""

    class Assassin(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.epoch = epoch
            with (folder / "epochs").open("a") as file:
                file.write(f"{epoch} ")

        def on_train_batch_end(self, batch, logs=None):
            if (self.epoch, batch) == (1, 2) and cases.first_time(folder / "mid-epoch"):
                cases.kill_self()

        def on_epoch_end(self, epoch, logs=None):
            if epoch == 2 and mid_checkpoint and cases.first_time(folder / "mid-checkpoint"):
                from unmoor.remote._storage import Bucket

                put = Bucket.put

                def put_half(store, name, content, durable=False):
                    if name.startswith("run/state/"):
                        put(store, name, content[: len(content) // 2])
                        cases.kill_self()
                    put(store, name, content)

                Bucket.put = put_half

    return Assassin()


def stumbler(marker):
    """Raises on one worker only, so that another is left waiting for it."""

    def stumble(logs):
        if cases.first_time(marker):
            raise KeyError("no such thing")

    return keras.callbacks.LambdaCallback(on_train_begin=stumble)


def doomed():
    return keras.callbacks.LambdaCallback(on_train_begin=lambda logs: cases.kill_self())


def sleeper(note):
    """Notes its process, a word from a package and one from the environment, and hangs."""

    def hang(logs):
        import tiny

        note.write_text(f"{os.getpid()} {tiny.WORD} {os.environ['GIVEN']}")
        time.sleep(3600)

    return keras.callbacks.LambdaCallback(on_train_begin=hang)
