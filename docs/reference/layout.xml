<doxygenlayout version="1.0">
  <!-- The tabs, and pages that open with their description. The other kinds of page keep Doxygen's layout. -->
  <navindex>
    <tab type="mainpage" visible="yes" title="Overview"/>
    <tab type="pages" visible="yes" title="Manual" intro="The pages of the manual."/>
    <tab type="modules" visible="yes" title="Topics" intro="The public functions and classes, by topic."/>
    <tab type="namespacelist" visible="yes" title="Namespaces" intro="The library's namespaces."/>
    <tab type="classlist" visible="yes" title="Classes" intro="The public classes, by namespace."/>
    <tab type="filelist" visible="yes" title="Headers" intro="The public headers."/>
  </navindex>

  <class>
    <detaileddescription title="Description"/>
    <includes visible="yes"/>
    <inheritancegraph visible="yes"/>
    <memberdecl>
      <nestedclasses visible="yes" title=""/>
      <publictypes title=""/>
      <publicmethods title=""/>
      <publicstaticmethods title=""/>
      <publicattributes title=""/>
      <publicstaticattributes title=""/>
      <protectedtypes title=""/>
      <protectedmethods title=""/>
      <protectedstaticmethods title=""/>
      <protectedattributes title=""/>
      <friends title=""/>
      <membergroups visible="yes"/>
    </memberdecl>
    <memberdef>
      <typedefs title=""/>
      <enums title=""/>
      <constructors title=""/>
      <functions title=""/>
      <related title=""/>
      <variables title=""/>
    </memberdef>
    <allmemberslink visible="yes"/>
  </class>

  <group>
    <detaileddescription title="Description"/>
    <memberdecl>
      <nestedgroups visible="yes" title="Topics"/>
      <classes visible="yes" title=""/>
      <concepts visible="yes" title=""/>
      <defines title=""/>
      <typedefs title=""/>
      <enums title=""/>
      <functions title=""/>
      <variables title=""/>
      <membergroups visible="yes"/>
      <files visible="yes" title="Headers"/>
    </memberdecl>
    <memberdef>
      <defines title=""/>
      <typedefs title=""/>
      <enums title=""/>
      <functions title=""/>
      <variables title=""/>
    </memberdef>
  </group>
</doxygenlayout>
