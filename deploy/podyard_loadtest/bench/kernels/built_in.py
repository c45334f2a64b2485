"""The benchmark's own problems, by kind. Most are layers of the networks named beside them."""

from podyard_loadtest.bench.kernels.cases import (
    ConvCase,
    MatmulCase,
    NetworkCase,
    ShardedCase,
    Sharding,
)

CUBES = [MatmulCase(size, size, size) for size in (1024, 2048)]
ASSORTED_PRODUCTS = [
    MatmulCase(256, 256, 256),
    MatmulCase(512, 2048, 512),
    MatmulCase(200, 1000, 1280, b_t=1),
    MatmulCase(640, 640, 1500, a_t=1),
    MatmulCase(2500, 24, 900),
    MatmulCase(2000, 1, 1200),
    MatmulCase(8, 1536, 1536),
]
PRODUCTS = {
    "assorted": ASSORTED_PRODUCTS,
    "1024 and 2048 cubed": CUBES,
    "transformer layers": [
        MatmulCase(384, 1024, 1024),  # BERT-large
        MatmulCase(257, 4096, 1024),  # ViT-L/14
        MatmulCase(50, 3072, 768, b_t=1),  # ViT-B/32
    ],
    "matrix-vector": [
        MatmulCase(1, 3072, 768),  # GPT-2, one token
        MatmulCase(1, 1000, 2048, b_t=1),  # ResNet-50's classifier
        MatmulCase(1, 2048, 5632),  # TinyLlama
        MatmulCase(5632, 1, 2048),
    ],
    "few rows": [
        MatmulCase(4, 4096, 1024),  # GPT-2 medium, four beams
        MatmulCase(16, 2048, 2048, b_t=1),  # TinyLlama
        MatmulCase(32, 1000, 512),  # ResNet-18's classifier
    ],
    "few columns": [
        MatmulCase(2048, 8, 4096),  # Mixtral's router
        MatmulCase(3072, 2, 768),  # BERT's head for answer spans
        MatmulCase(10000, 10, 512),  # A classifier of CIFAR-10's test set
    ],
    "short sums": [
        MatmulCase(2048, 2048, 8),  # A LoRA update
        MatmulCase(768, 3072, 32, a_t=1),  # A weight's gradient, from a batch of 32
        MatmulCase(1500, 1500, 64, b_t=1),  # One head of Whisper's attention
    ],
    "long sums": [
        MatmulCase(64, 64, 50176, b_t=1),  # The Gram matrix of VGG's first layer
        MatmulCase(147, 64, 12544, a_t=1),  # The gradient of ResNet's first layer
        MatmulCase(32, 256, 25088),  # A head on VGG's features
    ],
    "small calls": [
        MatmulCase(16, 16, 16),
        MatmulCase(32, 32, 32),
        MatmulCase(1, 84, 120),  # LeNet-5
        MatmulCase(49, 49, 32, b_t=1),  # One window of Swin's attention
    ],
}

STACKS = [
    MatmulCase(128, 128, 64, b_t=1, batch=12),  # BERT-base: queries by keys
    MatmulCase(128, 64, 128, batch=12),  # and then by values
    MatmulCase(197, 64, 197, batch=12),  # ViT-B/16
    MatmulCase(49, 49, 32, b_t=1, batch=192),  # Swin-T
    MatmulCase(1, 512, 128, b_t=1, batch=32),  # Llama: one token by its cached keys
]


def _layer(
    size: int,
    channels: int,
    filters: int,
    window: int,
    *,
    stride: int = 1,
    padding: int | None = None,
    dilation: int = 1,
    groups: int = 1,
    images: int = 1,
) -> ConvCase:
    """Square images and filters. By default, the padding keeps the size at stride 1."""
    if padding is None:
        padding = dilation * (window // 2)
    return ConvCase(
        w=size,
        h=size,
        c=channels,
        n=images,
        k=filters,
        filter_w=window,
        filter_h=window,
        pad_w=padding,
        pad_h=padding,
        stride_w=stride,
        stride_h=stride,
        dilation_w=dilation,
        dilation_h=dilation,
        groups=groups,
    )


ASSORTED_LAYERS = [
    _layer(128, 3, 32, 5, stride=2, images=2),
    _layer(32, 96, 96, 3, images=4),
    _layer(19, 320, 320, 3),
    _layer(40, 80, 160, 3, stride=2, images=2),
    _layer(16, 384, 192, 1, images=4),
    _layer(33, 128, 128, 3, dilation=6),
    _layer(56, 144, 144, 3, groups=144),
]
LAYERS = {
    "assorted": ASSORTED_LAYERS,
    "narrow groups": [
        _layer(56, 256, 256, 3, groups=64),  # ResNeXt-101 64x4d
        _layer(56, 256, 256, 3, stride=2, groups=32),  # ResNeXt-50
        _layer(14, 208, 208, 3, groups=26),  # RegNetY-400MF
        _layer(14, 288, 288, 3, groups=18),  # RegNetX-800MF
    ],
    "depthwise": [
        _layer(28, 192, 192, 3, groups=192),  # MobileNetV2
        _layer(112, 96, 96, 3, stride=2, groups=96),
        _layer(14, 672, 672, 5, stride=2, groups=672),  # EfficientNet-B0
        _layer(56, 96, 96, 7, groups=96),  # ConvNeXt-T
        _layer(7, 1024, 1024, 13, groups=1024),  # RepLKNet-31B
    ],
    "few channels in": [
        _layer(224, 3, 32, 3, stride=2),  # MobileNet
        _layer(224, 3, 64, 11, stride=4, padding=2),  # AlexNet
        _layer(84, 4, 32, 8, stride=4, padding=0, images=32),  # DQN
        _layer(28, 1, 32, 3, padding=0, images=32),  # A classifier of MNIST
    ],
    "few channels out": [
        _layer(96, 32, 1, 5),  # SRCNN
        _layer(64, 320, 4, 3),  # Stable Diffusion's U-Net
        _layer(196, 64, 2, 1),  # U-Net
        _layer(200, 3, 3, 5),  # A filter of colour images
    ],
    "patch embeddings": [
        _layer(224, 3, 96, 4, stride=4, padding=0),  # Swin-T
        _layer(224, 3, 1024, 14, stride=14, padding=0),  # ViT-L/14
        _layer(224, 3, 768, 32, stride=32, padding=0),  # ViT-B/32
        _layer(56, 96, 192, 2, stride=2, padding=0),  # ConvNeXt-T
    ],
    "1x1": [
        _layer(56, 64, 256, 1),  # ResNet-50
        _layer(28, 512, 1024, 1, stride=2),
        _layer(112, 16, 96, 1),  # MobileNetV2
        _layer(28, 192, 32, 1),
        _layer(14, 544, 136, 1, groups=4),  # ShuffleNet
    ],
    "small maps": [
        _layer(7, 320, 1280, 1),  # MobileNetV2
        _layer(7, 192, 384, 3),  # GoogLeNet
        _layer(14, 256, 512, 3, stride=2),  # ResNet-18
        _layer(4, 512, 512, 3, images=8),  # VGG on CIFAR-10
        _layer(8, 64, 64, 3),  # ResNet-20
    ],
}

NETWORKS = [NetworkCase(224)]

_SHARDINGS = [
    Sharding("rows by columns", a=("x", None), b=(None, "y")),
    Sharding("both ways", a=("x", "y"), b=("x", "y")),
    Sharding("rows and inner", a=("x", "y"), b=("y", None)),
    Sharding("inner", a=(None, ("x", "y")), b=(("x", "y"), None)),
]
SHARDED = {
    "8 devices": [ShardedCase(2048, "v5p-16", 2, 4, sharding) for sharding in _SHARDINGS],
    "64 devices": [ShardedCase(2048, "v5p-128", 8, 8, sharding) for sharding in _SHARDINGS],
}
