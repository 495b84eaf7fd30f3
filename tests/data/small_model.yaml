backend: tensorflow
class_name: Sequential
config:
  layers:
  - class_name: InputLayer
    config:
      batch_input_shape: !!python/tuple
      - null
      - 4
      dtype: float32
      name: x
      optional: false
      ragged: false
      sparse: false
    module: keras.layers
    registered_name: null
  - build_config:
      input_shape: !!python/tuple
      - null
      - 4
    class_name: Dense
    config:
      activation: hard_sigmoid
      activity_regularizer: null
      bias_constraint: null
      bias_initializer:
        class_name: Zeros
        config: {}
        module: keras.initializers
        registered_name: null
      bias_regularizer: null
      dtype: float32
      kernel_constraint: null
      kernel_initializer:
        class_name: GlorotUniform
        config:
          seed: null
        module: keras.initializers
        registered_name: null
      kernel_regularizer: null
      name: first
      trainable: true
      units: 3
      use_bias: true
    module: keras.layers
    registered_name: null
  - build_config:
      input_shape: !!python/tuple
      - null
      - 3
    class_name: Dense
    config:
      activation: linear
      activity_regularizer: null
      bias_constraint: null
      bias_initializer:
        class_name: Zeros
        config: {}
        module: keras.initializers
        registered_name: null
      bias_regularizer: null
      dtype: float32
      kernel_constraint: null
      kernel_initializer:
        class_name: GlorotUniform
        config:
          seed: null
        module: keras.initializers
        registered_name: null
      kernel_regularizer: null
      name: second
      trainable: true
      units: 2
      use_bias: true
    module: keras.layers
    registered_name: null
  name: sequential
keras_version: 2.21.0
