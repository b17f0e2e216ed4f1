"""Stand-in for the nvidia-smi options that set a GPU. Its state is /run/lab/settings.json.

As nvidia-smi's manual has it, a power limit holds at once and an ECC mode after a reboot.
"""

import json
import sys


def main(argv):
    path = "/run/lab/settings.json"
    with open(path) as file:
        gpus = json.load(file)
    option, value = argv[-1].split("=")
    for bus_id in [argv[1]] if argv[0] == "-i" else gpus:
        if option == "--ecc-config":
            gpus[bus_id]["pending_ecc"] = ("Disabled", "Enabled")[int(value)]
        elif option == "--power-limit" and 200 <= int(value) <= 700:
            for name in ("current_power_limit", "requested_power_limit"):
                gpus[bus_id][name] = f"{value}.00 W"
        else:
            return 2
    with open(path, "w") as file:
        json.dump(gpus, file)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
