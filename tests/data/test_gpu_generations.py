"""Which drivers serve a card."""

import pytest

from gpudoctor.data.gpu_generations import of_all, of_arch, of_device


@pytest.mark.parametrize(
    ("device", "name", "needs"),
    [
        ("0x0a65", "pre-Fermi", "driver branch 340 at the latest with the proprietary kernel module"),
        ("0x1091", "Fermi", "driver branch 390 at the latest with the proprietary kernel module"),
        ("0x102d", "Kepler", "driver branch 470 at the latest with the proprietary kernel module"),
        ("0x17fd", "Maxwell", "driver branch 580 at the latest with the proprietary kernel module"),
        ("0x15f8", "Pascal", "driver branch 580 at the latest with the proprietary kernel module"),
        ("0x1DB4", "Volta", "driver branch 580 at the latest with the proprietary kernel module"),
        ("0x2184", "Turing", "driver 410 or later"),
        ("0x2335", "Hopper", "driver 550 or later"),
        ("0x2342", "Grace Hopper", "driver 535 or later with the open kernel module"),
        ("0x2b85", "Blackwell", "driver 570 or later with the open kernel module"),
        ("0x3182", "Blackwell", "driver 580 or later with the open kernel module"),
        ("0x4000", "device 0x4000", "the newest driver with the open kernel module"),
    ],
)
def test_an_id_gives_its_generation_and_its_drivers(device, name, needs):
    assert (of_device(device).name, str(of_device(device))) == (name, needs)


@pytest.mark.parametrize("text", ["", "0x", "1b80", "0xzzzz", "0x1b800"])
def test_what_is_no_id_gives_nothing(text):
    assert of_device(text) is None


def test_a_branch_that_does_not_list_a_late_card_is_not_condemned():
    assert not of_device("0x2335").refuses(535, "proprietary")


@pytest.mark.parametrize(
    ("devices", "limits"),
    [
        (("0x1b80", "0x2684"), (520, 580, "proprietary")),
        (("0x2684", "0x2b85"), (570, None, "open")),
        (("0x1b80", "0x2b85"), None),
        (("0x102d", "0x2684"), None),
    ],
)
def test_mixed_cards_need_what_serves_all(devices, limits):
    needs = of_all([of_device(each) for each in devices])
    assert (needs and (needs.first, needs.last, needs.module)) == limits


def test_an_architecture_gives_the_same_limits():
    assert (of_arch(61), of_arch(86)) == (of_device("0x1b80"), None)
