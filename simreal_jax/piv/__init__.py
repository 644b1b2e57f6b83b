"""One recording, without a network: its checks, its cleaning and its pressure.

`simreal reconstruct` goes through these modules in order:

    first_pass      reads all frames once, finds the bodies (regions), and keeps a sample
    checks          asks whether the file is read correctly, by two laws of a flow (kinematics)
    cleaning        rejects wrong vectors (clusters), fills gaps (holes, splines), and removes
                    noise (patches)
    pressure_plan   decides which pressure the recording allows (fluids, forces)
    pressure        integrates the momentum equation (differences, means)

`chain` joins the last three for a network that corrects them, and `sensor` estimates what the PIV
system did to the flow. `survey`, `refusals`, `problems` and `sizes` check a store before training.
"""
