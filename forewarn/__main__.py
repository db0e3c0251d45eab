from forewarn.cli import main

main(prog_name="forewarn")
