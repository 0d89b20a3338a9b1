"""The rules, by family. Importing a module registers its rules, and `families` does so when they are needed."""
