from turnfold.cli.main import main

main(prog_name="turnfold")
